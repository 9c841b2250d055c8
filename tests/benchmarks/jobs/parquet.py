"""Parquet, as Arrow batches and as rows. Only the functions import pyarrow and NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tests.benchmarks.job import BATCH, Job, Knob, Reader, Tally

CHOSEN = ["c03", "c11"]
FIRST_ID, LAST_ID = 1_585_000, 1_616_999  # A hundredth of the ids, in two files.


def events(draw, first, rows):
    """Numbers, a label from a dictionary, a time and a text: about 100 bytes a row."""
    import numpy as np
    import pyarrow as pa

    numbers = np.arange(first, first + rows)
    labels = pa.array([f"label-{number}" for number in range(1000)])
    text = draw.integers(ord("a"), ord("z") + 1, 64 * rows, np.uint8)
    return {
        "id": numbers,
        "label": labels.take(draw.integers(0, 1000, rows)),
        "count": draw.integers(0, 10_000, rows, np.int32),
        "score": draw.random(rows),
        "weight": draw.random(rows, np.float32),
        "kept": draw.random(rows) < 0.5,
        "time": 1_700_000_000_000 + 17 * numbers,
        "text": pa.array(text.view("S64")).cast(pa.string()),
    }


def visits(draw, first, rows):
    """An ascending id, three strings and a float: about 49 bytes a row once compressed."""
    import numpy as np
    import pyarrow as pa

    def texts(template, most):
        return pa.array([template.format(n, n % 997) for n in draw.integers(0, most, rows)])

    return {
        "id": np.arange(first, first + rows),
        "user": texts("user-{:09}", 10**9),
        "place": texts("{:x} Long Street, town {}", 2**24),
        "page": texts("/articles/{:x}", 2**24),
        "score": draw.random(rows),
    }


def equal_columns(draw, first, rows):
    return {f"c{number:02}": draw.random(rows) for number in range(20)}


@dataclass(frozen=True)
class Tables:
    """`files` of `groups` row groups of `rows` rows, written with pyarrow's defaults."""

    columns: Callable
    files: int
    groups: int
    rows: int

    @property
    def name(self):
        return f"parquet-{self.columns.__name__}-{self.files}x{self.groups}x{self.rows}"

    def write(self, folder):
        import numpy as np
        import pyarrow as pa
        import pyarrow.parquet as pq

        draw = np.random.default_rng(0)
        firsts = range(0, self.files * self.groups * self.rows, self.rows)
        tables = (pa.table(self.columns(draw, first, self.rows)) for first in firsts)
        for number in range(self.files):
            table = next(tables)
            with pq.ParquetWriter(folder / f"part-{number:05}.parquet", table.schema) as writer:
                writer.write_table(table)
                for _ in range(self.groups - 1):
                    writer.write_table(next(tables))


def row_groups(folder, columns=None):
    import pyarrow.parquet as pq

    for path in sorted(folder.iterdir()):
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, columns)


def ends(batch):
    if hasattr(batch, "row"):  # A frame of Polars.
        values = list(zip(batch.row(0), batch.row(-1), strict=True))
        return repr((batch.columns, values)).encode()
    values = [(column[0].as_py(), column[-1].as_py()) for column in batch.columns]
    return repr((batch.schema.names, values)).encode()


def whole_row(row):
    return repr(list(row.values())).encode()


def expected_groups(columns, folder):
    tally = Tally(summary=ends)
    for group in row_groups(folder, columns):
        tally.add(group)
    return tally


def expected_rows(folder):
    tally = Tally(whole_row)
    tally.add_all((row for group in row_groups(folder) for row in group.to_pylist()), BATCH)
    return tally


def has_low_score(row):
    return row["score"] < 0.01


def expected_range(folder):
    import pyarrow as pa
    import pyarrow.compute as pc

    tally, ids = Tally(summary=ends), pc.field("id")
    parts = [each.filter((ids >= FIRST_ID) & (ids <= LAST_ID)) for each in row_groups(folder)]
    tally.add(pa.concat_tables(parts))
    return tally


def expected_where(folder):
    tally, rows = Tally(whole_row), (r for group in row_groups(folder) for r in group.to_pylist())
    tally.add_all(filter(has_low_score, rows), BATCH)
    return tally


def engines(function):
    """Polars and DuckDB. Polars' `window` is how many row groups it fetches ahead."""
    ahead, threads = Knob((8, 32, 128, 512), 128), Knob((2, 8, 16, 32, 64), 32)
    return (
        Reader("polars", f"polars_parquet:{function}", {"window": ahead}, packages=("polars",)),
        Reader("duckdb", f"duckdb_parquet:{function}", {"threads": threads}, packages=("duckdb",)),
    )


def dataset(function, files):
    knobs = {
        "window": files,
        "threads": Knob((8, 16, 32, 64, 128, 256), 64),
        "batches": Knob((4, 16, 64), 16),
    }
    return (Reader("pyarrow.dataset", f"pyarrow:{function}", knobs, packages=("pyarrow",)),)


FILES = (2, 4, 8, 16, 32, 48, 64, 96, 128, 200)
AS_ARROW = {"expected": partial(expected_groups, None), "summary": ends}

VISITS = Tables(visits, files=32, groups=10, rows=10_000)

JOBS = [
    Job(
        name="parquet-filter",
        data=VISITS,
        ours="aioshard_filters:id_range",
        peers=dataset("id_range", Knob(FILES[:5], 32)) + engines("id_range"),
        expected=expected_range,
        summary=ends,
        min_ratio=0.9,
        goal_ratio=1.2,
        max_megabytes=450,
        max_fetched=0.05,  # Just under 8 MB.
    ),
    Job(
        name="parquet-where",
        data=VISITS,
        ours="aioshard_parquet:low_scores",
        peers=dataset("low_scores", Knob(FILES[:5], 4)),
        expected=expected_where,
        text_of=whole_row,
        max_megabytes=450,
    ),
    Job(
        name="parquet",
        data=Tables(events, files=200, groups=1, rows=20_000),
        ours="aioshard_parquet:groups",
        peers=dataset("groups", Knob(FILES, 32)) + engines("groups"),
        min_ratio=0.9,
        goal_ratio=1.0,
        **AS_ARROW,
    ),
    Job(
        name="parquet-columns",
        # Files of just over 8 MB are the hard case: reading a footer weighs most in them.
        data=Tables(equal_columns, files=32, groups=2, rows=21_000),
        ours="aioshard_parquet:chosen_columns",
        peers=dataset("chosen_columns", Knob(FILES[:5], 32)) + engines("chosen_columns"),
        expected=partial(expected_groups, CHOSEN),
        summary=ends,
        max_fetched=0.15,
    ),
    Job(
        name="parquet-rows",
        data=Tables(events, files=8, groups=2, rows=64 * BATCH),
        ours="aioshard_parquet:records",
        peers=(
            Reader(
                "iter_batches",
                "pyarrow:records",
                {"batches": Knob((1, 4, 16, 64), 1)},
                packages=("pyarrow",),
            ),
        ),
        expected=expected_rows,
        text_of=whole_row,
        store=None,
        min_ratio=0.9,
    ),
    Job(
        name="parquet-huge",
        # 2 GB in groups of 16 MB. The limit is the budget, three groups and the interpreter.
        data=Tables(events, files=1, groups=128, rows=160_000),
        ours="aioshard_parquet:groups",
        peers=dataset("groups", Knob((1,), 1)) + engines("huge"),
        max_megabytes=450,
        **AS_ARROW,
    ),
]
