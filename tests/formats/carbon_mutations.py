"""Seeded damage to CarbonData files. Run this module with a number, such as 2000, for more."""

import random
import sys
import warnings
from collections import Counter
from unittest import mock

import numpy as np

from aioshard import AioshardError
from aioshard.formats.columnar.carbon import compressors, pages, strings
from tests.formats.carbon import decode
from tests.support import DATA

FILES = sorted((DATA / "carbondata").rglob("*.carbondata"))


def mutate(data, draw):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 1, 2, 8]) if data else 0):
        at = draw.randrange(len(data))
        data[at : at + 1] = draw.choice(
            [
                *[draw.randbytes(1)] * 4,
                *[bytes([data[at] ^ 1 << draw.randrange(8)])] * 4,
                b"\0",
                b"\xff",
                data[at : at + 1] * 2,
            ]
        )
        if draw.random() < 0.05:
            data[at : at + 5] = b"\xfe\xff\xff\xff\x07"  # A huge count or size.
    return bytes(data)


def outcome(data):
    """Any other exception is the failure that this looks for."""
    try:
        decode(data).to_pylist()
    except AioshardError as error:
        if not error.url:
            raise
        return type(error).__name__
    return "rows"


def damaged_files(data, seeds):
    return Counter(outcome(mutate(data, random.Random(seed))) for seed in seeds)


def damaged_pages(data, seeds):
    """Damage after decompression, where a codec's own checks cannot catch it first."""
    calls = target = 0

    def decompress(*arguments):
        nonlocal calls
        plain = compressors.decompress(*arguments)
        calls += bool(len(plain))
        if calls != target:
            return plain
        return np.frombuffer(mutate(plain.tobytes(), draw), np.uint8)

    outcomes = Counter()
    with (
        mock.patch.object(pages, "decompress", decompress),
        mock.patch.object(strings, "decompress", decompress),
    ):
        target = -1
        decode(data)
        parts = calls
        for seed in seeds:
            draw = random.Random(seed)
            calls, target = 0, draw.randint(1, parts)
            outcomes[outcome(data)] += 1
    return outcomes


if __name__ == "__main__":
    warnings.simplefilter("error")
    for path in FILES:
        for damage in damaged_files, damaged_pages:
            found = damage(path.read_bytes(), range(int(sys.argv[1])))
            print(path.parent.name, damage.__name__, dict(found), flush=True)
