"""What mypy tells a user about records."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

HEAD = """\
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, assert_type

import aioshard
from aioshard import Position, formats, sync

class Numbers:
    async def split(
        self, chunks: AsyncIterator[bytes], context: aioshard.SplitContext, /
    ) -> AsyncGenerator[list[int], None]:
        yield [1]

client, sync_client = aioshard.Client(), sync.Client()
name: str
flag: bool

async def use() -> None:
    async with aioshard.open("x", format="text", shuffle=True, memory="1GB") as reader:
        assert_type(await anext(reader), str)
        assert_type(await anext(reader.batches(2)), list[str])
        assert_type(await anext(reader.batches(aioshard.MultiRecord())), aioshard.Payload)
    async with client.open_indexed("x", format="tsv") as table:
        assert_type(await table.get_many([1]), list[list[str]])
    for line in sync.open("x", format="text"):
        assert_type(line, str)
    assert_type(sync_client.open_indexed(spec="x", format="text")[0], str)
"""
EITHER = {
    "": "Any",
    'format="text"': "str",
    'format="text", transform=None': "str",
    'format="text", transform=len': "Any",
    'format="byte_lines"': "bytes",
    'format="recordio"': "bytes",
    'format="tfrecord"': "bytes",
    'format="tsv", columns=[0]': "list[str]",
    'format="jsonl"': "Any",
    "format=name": "Any",
    'format=formats.Text(encoding="cp1252")': "str",
    "format=formats.Tsv()": "list[str]",
}
OPEN = EITHER | {
    'format="whole"': "bytes",
    'format="csv", where=bool': "dict[str, str]",
    'format="tar"': "dict[str, Any]",
    'format="parquet"': "dict[str, Any]",
    'format="carbondata"': "dict[str, Any]",
    "format=formats.Csv()": "dict[str, str]",
    "format=formats.Parquet()": "dict[str, Any]",
    "format=Numbers()": "int",
    "positions=True": "tuple[Position, Any]",
    'format="text", positions=True': "tuple[Position, str]",
    "format=Numbers(), positions=True": "tuple[Position, int]",
    'format="text", positions=True, transform=len': "tuple[Position, Any]",
    'format="text", positions=False': "str",
    'format="text", positions=flag': "Any",
}
OPEN_INDEXED = EITHER | {'format="tsv", companions=["label"]': "Any"}
MISTAKES = ["shufle=True", 'format="text", columns=3', "format=3"]
OWNERS = {"aioshard": "aioshard", "client": "aioshard", "sync": "sync", "sync_client": "sync"}


def test_mypy_knows_the_records_and_finds_mistakes(tmp_path):
    right, wrong = HEAD.splitlines(), ["aioshard.no_such_name"]
    for owner, module in OWNERS.items():
        for call, kind, cases in ("open", "Reader", OPEN), ("open_indexed", "Table", OPEN_INDEXED):
            right += [
                f'assert_type({owner}.{call}("x", {options}), {module}.{kind}[{record}])'
                for options, record in cases.items()
            ]
            wrong += [f'{owner}.{call}("x", {options})' for options in MISTAKES]
    lines = right + wrong
    sample = tmp_path / "sample.py"
    sample.write_text("\n".join(lines))
    mypy = [sys.executable, "-m", "mypy", sample]
    done = subprocess.run(mypy, cwd=ROOT, capture_output=True, text=True)
    refused = {int(number) for number in re.findall(r"sample\.py:(\d+): error", done.stdout)}
    assert [lines[number - 1] for number in sorted(refused)] == wrong, done.stdout + done.stderr
