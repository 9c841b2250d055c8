"""CSV and JSON Lines as Arrow batches. The peers are told the types, so they infer nothing."""

import csv
import json
import random
from dataclasses import dataclass
from functools import partial

from tests.benchmarks.job import Job, Knob, Reader, Tally

ROWS = 65_536
TYPES = {"id": int, "user": str, "place": str, "page": str, "score": float}
TEXT = dict.fromkeys(TYPES, str)
_EVERY = 25_013  # The rows that are checked.


@dataclass(frozen=True)
class Visits:
    """An ascending id, three strings, one of them with a comma, and a float."""

    suffix: str
    files: int = 32
    rows: int = 100_000

    @property
    def name(self):
        return f"visits-{self.suffix}-{self.files}x{self.rows}"

    def write(self, folder):
        draw = random.Random(0)
        for number in range(self.files):
            ids = range(number * self.rows, (number + 1) * self.rows)
            rows = (_visit(draw, each) for each in ids)
            with open(folder / f"visits-{number:05}.{self.suffix}", "w", newline="") as file:
                if self.suffix == "csv":
                    csv.writer(file, lineterminator="\n").writerows([TYPES, *rows])
                else:
                    file.writelines(
                        json.dumps(dict(zip(TYPES, r, strict=True))) + "\n" for r in rows
                    )


def _visit(draw, number):
    place = f"{draw.randrange(10**4)} Long Street, town {draw.randrange(1000)}"
    user, page = f"user-{draw.randrange(10**9):09}", f"/articles/{draw.randrange(1 << 24):x}"
    return number, user, place, page, round(draw.random(), 14)


def deliver(batches, tally):
    sampler = Sampler(tally)
    for batch in batches:
        sampler.add(batch)
    sampler.finish()


class Sampler:
    """Tallies the same rows wherever batches end, so that no peer need cut its own again."""

    def __init__(self, tally):
        self._tally, self._rows = tally, 0

    def add(self, batch):
        for row in range(-self._rows % _EVERY, len(batch), _EVERY):
            is_polars = hasattr(batch, "row")
            self.note(batch.row(row) if is_polars else [c[row].as_py() for c in batch.columns])
        self._rows += len(batch)

    def note(self, values):
        self._tally.add([repr(list(values)).encode()])

    def finish(self):
        self.note([self._rows])


def expected(types, folder):
    sampler, count = Sampler(tally := Tally()), 0
    for path in sorted(folder.iterdir()):
        is_csv = path.suffix == ".csv"
        lines = path.read_text().splitlines()[is_csv:]
        for line in lines[-count % _EVERY :: _EVERY]:
            row = next(csv.reader([line])) if is_csv else json.loads(line).values()
            sampler.note(kind(value) for kind, value in zip(types.values(), row, strict=True))
        count += len(lines)
    sampler.note([count])
    return tally


def job(name, suffix, function, types, **targets):
    scanning = {
        "window": Knob((2, 4, 8, 16, 32), 16),
        "part": Knob(tuple(n << 20 for n in (1, 2, 4, 8, 16)), 4 << 20),
        "threads": Knob((8, 16, 32, 64), 32),
    }
    fetching = {"window": Knob((8, 32, 128), 32), "batches": Knob((0, 8, 32, 128), 0)}
    threads = Knob((2, 4, 8, 16, 32), 8)
    peers = (
        Reader("pyarrow.dataset", f"pyarrow_text:{function}", scanning, packages=("pyarrow",)),
        Reader("polars", f"polars_text:{function}", fetching, packages=("polars",)),
        Reader("duckdb", f"duckdb_text:{function}", {"threads": threads}, packages=("duckdb",)),
    )
    return Job(
        name=name,
        data=Visits(suffix),
        ours=f"aioshard_text:{function}",
        peers=peers,
        expected=partial(expected, types),
        max_megabytes=450,
        **targets,
    )


JOBS = [
    job("csv-arrow", "csv", "csv_text", TEXT, min_ratio=1.0, goal_ratio=1.5),
    job("csv-arrow-typed", "csv", "csv_typed", TYPES),
    job("jsonl-arrow", "jsonl", "jsonl", TYPES, min_ratio=0.9, goal_ratio=1.2),
]
