"""A user's code that runs on a sync reader's event loop may use other sync objects."""

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import run_python


def test_on_error_uses_a_reader_and_a_writer_that_were_opened_earlier(tmp_path):
    pq.write_table(pa.table({"id": [1, 2]}), tmp_path / "a.parquet")
    (tmp_path / "b.parquet").write_bytes(b"PAR1" + b"x" * 100)
    (tmp_path / "labels.txt").write_text("first\n")
    script = """
        import logging, sys
        from aioshard import sync
        logging.disable()
        labels = sync.open(sys.argv[1] + "/labels.txt")
        with sync.create(sys.argv[1] + "/report.txt") as report:
            log = lambda error: report.write(next(labels))
            print(list(sync.open(sys.argv[1] + "/*.parquet", on_error=log)))
    """
    assert run_python(script, tmp_path) == "[{'id': 1}, {'id': 2}]\n"
    assert (tmp_path / "report.txt").read_text() == "first\n"


def test_a_splitter_uses_a_reader_that_was_opened_earlier(tmp_path):
    pq.write_table(pa.table({"word": ["zero", "one"]}), tmp_path / "words.parquet")
    (tmp_path / "ids.bin").write_bytes(bytes([1, 0]))
    script = """
        import sys
        from aioshard import sync
        words = sync.open(sys.argv[1] + "/words.parquet")
        class Words:
            async def split(self, chunks, context):
                async for chunk in chunks:
                    yield [next(words)["word"] for _ in chunk]
        print(list(sync.open(sys.argv[1] + "/ids.bin", format=Words())))
    """
    assert run_python(script, tmp_path) == "['zero', 'one']\n"
