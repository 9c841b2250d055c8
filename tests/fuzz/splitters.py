"""Every record format. Chunk boundaries change neither the records nor the kind of error."""

from aioshard import Shard, SplitContext
from aioshard.formats import ByteLines, Csv, Jsonl, RecordIO, Tar, Text, TFRecord, Tsv, Whole
from tests.formats import framing
from tests.fuzz.inputs import choose, collect, finish, numbered, small_chunks
from tests.support import DATA

_TEXT = "one\ttwo\r\nthré\n\nlast"
_TAR = framing.member("a.txt", b"x") + framing.member("a.cls", b"1")
_LONG_NAMES = [framing.member("b" * 120 + ".txt", b"y", dialect) for dialect in (1, 2)]
SAMPLES = {
    ByteLines(): [_TEXT.encode()],
    Text(): [_TEXT.encode(), _TEXT.encode("utf-16")],
    Tsv(): [_TEXT.encode("utf-8-sig")],
    Jsonl(): [b'{"a": [1, 2.5, null]}\n\n"\\ud800"\r\nNaN\n'],
    Csv(): [b'a,b\r\n1,"x ""y""\nz"\r\n,\n2,3', b"sep=;\na;b\n1;2\n"],
    Csv(names=("a", "b"), escape="\\"): [b'1,"x\\"y"\n2,3\\,4\n'],
    RecordIO(): [(DATA / "recordio/mxnet_magic.rec").read_bytes()],
    TFRecord(): [framing.tfrecord([b"one", b"", b"three"])],
    Tar(): [_TAR + each + bytes(1024) for each in _LONG_NAMES],
    Whole(): [b"all"],
}
MAX_RECORD = 3000


def seeds():
    return numbered(SAMPLES.values())


def split(format, chunks, skip):
    async def arriving():
        for chunk in chunks:
            yield chunk

    context = SplitContext(Shard("mem://a"), MAX_RECORD, skip)
    blocks, error = finish(collect(format.split(arriving(), context)))
    return repr([record for block in blocks for record in block]), error


def check(data):
    format, data = choose(list(SAMPLES), data)
    for skip in (lambda error: None, None):
        whole = split(format, [data] if data else [], skip)
        assert split(format, small_chunks(data), skip) == whole
    return whole[1] is None
