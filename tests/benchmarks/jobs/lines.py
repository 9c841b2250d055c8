"""Every line of a folder, in order, as bytes."""

import base64
import random
from dataclasses import dataclass, replace
from itertools import count

from tests.benchmarks.job import BATCH, Job, Tally


@dataclass(frozen=True)
class Lines:
    """Shards of exactly `size` bytes, in numbered lines of 1 KB on average."""

    shards: int
    size: int

    @property
    def name(self):
        return f"lines-{self.shards}x{self.size}"

    def write(self, folder):
        draw = random.Random(0)
        text = base64.b64encode(draw.randbytes(1 << 16))
        numbers = count()
        for shard in range(self.shards):
            with open(folder / f"part-{shard:05}.txt", "wb", buffering=1 << 20) as file:
                left = self.size
                while left:
                    length = draw.randint(500, 1500) if left > 1600 else left
                    start = draw.getrandbits(16)
                    filling = text[start : start + length - 13]
                    left -= file.write(b"%011d %s\n" % (next(numbers), filling))


def in_order(folder):
    def lines():
        for path in sorted(folder.iterdir()):
            with path.open("rb", buffering=1 << 20) as file:
                yield from file

    tally = Tally()
    tally.add_all(lines(), BATCH)
    return tally.result()


SMALL = Job(
    name="small",
    data=Lines(4000, 128_000),
    ours="aioshard:lines",
    peer="obstore:lines",
    expected=in_order,
    min_ratio=0.8,
    max_megabytes=450,
)
LARGE = replace(SMALL, name="large", data=Lines(8, 256_000_000), min_ratio=1.0)

JOBS = [
    SMALL,
    LARGE,
    replace(SMALL, name="small-tls", tls=True, min_ratio=None),
    replace(LARGE, name="large-tls", tls=True, min_ratio=None),
]
