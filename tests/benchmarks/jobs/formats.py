"""Each record format from local disk, with short records and with long ones."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import itemgetter
from string import ascii_lowercase

from tests.benchmarks.job import BATCH, Job, Reader, Tally

SHARDS = 8
LONG_BATCH = 64


@dataclass(frozen=True)
class Records:
    """`count` numbered texts of `size` bytes. One in four has commas, quotes and a line break."""

    suffix: str
    encode: Callable
    count: int
    size: int
    files: int = SHARDS

    @property
    def name(self):
        spread = "" if self.files == SHARDS else f"-in-{self.files}"
        return f"{self.suffix}-{self.count}x{self.size}{spread}"

    def shards(self):
        draw = random.Random(0)
        words = ["".join(draw.choices(ascii_lowercase, k=draw.randint(2, 9))) for _ in range(5000)]
        prose = " ".join(draw.choices(words, k=1 << 18))

        def text(number):
            lead = f"{number:011} " + ("" if number % 4 else 'a, "b",\nc ')
            start = draw.getrandbits(20)
            return lead + prose[start : start + self.size - len(lead)]

        each = self.count // self.files
        return (map(text, range(first, first + each)) for first in range(0, self.count, each))

    def write(self, folder):
        for number, texts in enumerate(self.shards()):
            self.encode(folder / f"shard-{number:02}.{self.suffix}", texts)

    def expected(self, batch, folder):
        for path in folder.iterdir():
            path.read_bytes()
        tally = Tally(str.encode)
        tally.add_all(chain.from_iterable(self.shards()), batch)
        return tally


# The writers import what they need, so that no timed process has it loaded for free.


def write_tar(path, texts):
    import webdataset

    with webdataset.TarWriter(str(path)) as writer:
        for text in texts:
            writer.write({"__key__": text[:11], "txt": text, "cls": len(text)})


def write_tfrecord(path, texts):
    from tests.formats.framing import tfrecord

    path.write_bytes(tfrecord(map(str.encode, texts)))


def write_jsonl_gzip(path, texts):
    import gzip
    import json

    with gzip.open(path, "wt", compresslevel=6) as file:
        for text in texts:
            print(json.dumps({"id": int(text[:11]), "score": 0.5, "text": text}), file=file)


def write_csv(path, texts):
    import csv

    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "score", "text"])
        writer.writerows([int(text[:11]), 0.5, text] for text in texts)


def text_column(record):
    return record["text"].encode()


def pair(name, suffix, encode, peer, text_of, *, counts, ratios):
    sizes = ("100B", 100, BATCH), ("100KB", 100_000, LONG_BATCH)
    for (label, size, batch), count, ratio in zip(sizes, counts, ratios, strict=True):
        data = Records(suffix, encode, count, size)
        yield Job(
            name=f"{name}-{label}",
            data=data,
            ours="aioshard:records",
            peers=(peer,),
            expected=partial(data.expected, batch),
            min_ratio=ratio,
            store=None,
            batch=batch,
            text_of=text_of,
        )


JOBS = [
    *pair(
        "tar",
        "tar",
        write_tar,
        Reader("webdataset", "webdataset:tar", packages=("webdataset",)),
        itemgetter("txt"),
        counts=(24_000, 4000),
        ratios=(6, 3),
    ),
    *pair(
        "tfrecord",
        "tfrecord",
        write_tfrecord,
        Reader("loop", "loop:tfrecord"),
        bytes,
        counts=(1_000_000, 8000),
        ratios=(1.2, 0.7),
    ),
    *pair(
        "jsonl-gzip",
        "jsonl.gz",
        write_jsonl_gzip,
        Reader("loop", "loop:jsonl_gzip"),
        text_column,
        counts=(600_000, 2000),
        ratios=(3, 2),
    ),
    *pair(
        "csv",
        "csv",
        write_csv,
        Reader("loop", "loop:csv_rows"),
        text_column,
        counts=(600_000, 2000),
        ratios=(1, 1),
    ),
]
