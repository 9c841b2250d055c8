import random
from itertools import pairwise

import pytest

from aioshard.fetch.ranges import merge_ranges


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"gap": 0}, [(0, 10), (12, 20), (30, 130)]),
        ({"gap": 2}, [(0, 20), (30, 130)]),
        ({"gap": 10}, [(0, 130)]),
        ({"gap": 0, "gap_divisor": 10}, [(0, 10), (12, 130)]),
        ({"gap": 10, "largest": 20}, [(0, 20), (30, 130)]),
    ],
)
def test_limits(options, wanted):
    merged = merge_ranges([(30, 130), (0, 10), (2, 4), (12, 20)], **options)
    assert [(start, stop) for start, stop, _ in merged] == wanted


def test_each_range_lies_in_exactly_one_merged_range():
    rng = random.Random(0)
    for count in range(200):
        ranges = [(at := rng.randrange(1000), at + rng.randint(1, 40)) for _ in range(count % 30)]
        merged = merge_ranges(ranges, gap := rng.randrange(30))
        assert sorted(each for *_, members in merged for each in members) == sorted(ranges)
        for start, stop, members in merged:
            assert (start, stop) == (min(members)[0], max(end for _, end in members))
        assert all(after[0] - before[1] > gap for before, after in pairwise(merged))
