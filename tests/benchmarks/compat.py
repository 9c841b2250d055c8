"""`aioshard.compat` on local files, against plain loops. The status is 1 on a miss.

An argument scales the data: `python -m tests.benchmarks.compat 0.1`.
"""

import os
import random
import sys
import tempfile
import time
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import median

from aioshard.compat.sagemaker import LineSplitter, MultiRecordStrategy, RecordIOSplitter
from aioshard.compat.tsv import CompositeTSVFile, TSVFile
from tests.benchmarks.report import report_rows
from tests.formats.framing import sagemaker

TURNS = 7
WIDTHS = {"60 B": 60, "4 KB": 4000}


def medians(*sides):
    """Seconds for each side. They take turns, and must all give the same result."""
    seconds, results = [[] for _ in sides], set()
    for _ in range(TURNS):
        for side, taken in zip(sides, seconds, strict=True):
            began = time.perf_counter()
            results.add(side())
            taken.append(time.perf_counter() - began)
    assert len(results) == 1, results
    return map(median, seconds)


def write_tsv(path, count, width):
    rows = [f"key{n}\t{n % 1000}\t".ljust(width - 1, "x").encode() + b"\n" for n in range(count)]
    offsets = list(accumulate(map(len, rows), initial=0))[:-1]
    path.write_bytes(b"".join(rows))
    path.with_suffix(".lineidx").write_text("".join(f"{offset}\n" for offset in offsets))
    return offsets


def rows_by_seeking(path, offsets, picks):
    with open(path, "rb") as file:
        for pick in picks:
            file.seek(offsets[pick])
            row = file.readline().decode().split("\t")  # Spared the stripping that ours does.
    return tuple(map(str.strip, row))


def rows_by_index(tsv, picks):
    for pick in picks:
        row = tsv[pick]
    return tuple(row)


def last_of(lines):
    for line in lines:  # noqa: B007
        pass
    return line


def lines_of_file(path):
    with open(path, encoding="utf-8") as file:
        return last_of(file)


def lines_of_splitter(path):
    return last_of(LineSplitter().split(path))


def speeds(folder, scale):
    for name, width in WIDTHS.items():
        path, count = folder / "rows.tsv", int(min(2e6, 4e8 / width) * scale)
        offsets = write_tsv(path, count, width)
        picks = random.Random(0).choices(range(count), k=int(200_000 * scale))
        ours, plain = medians(
            partial(rows_by_index, TSVFile(path), picks),
            partial(rows_by_seeking, path, offsets, picks),
        )
        each = f"{ours / len(picks) * 1e6:.2f} against {plain / len(picks) * 1e6:.2f} µs"
        yield (
            f"TSVFile rows, {name}",
            f"{plain / ours:.2f}× ({each})",
            "≥ 0.5×",
            plain / ours >= 0.5,
        )
        ours, plain = medians(partial(lines_of_splitter, path), partial(lines_of_file, path))
        each = f"{ours / count * 1e9:.0f} against {plain / count * 1e9:.0f} ns"
        ratio = plain / ours
        yield f"LineSplitter, {name}", f"{ratio:.2f}× ({each})", "≥ 0.7×", ratio >= 0.7


def share_batched(splitter, path):
    """Without a limit all goes into one batch, where recopying would cost the most."""
    return sum(map(len, MultiRecordStrategy(splitter).pad(path, 0))) / path.stat().st_size


def growth(folder, scale):
    count, record = int(100_000 * scale), b"x" * 99 + b"\n"
    for splitter, stored in (LineSplitter(), record), (RecordIOSplitter(), sagemaker([record])):
        for times in 1, 8:
            (folder / str(times)).write_bytes(stored * count * times)
        small, large = medians(*(partial(share_batched, splitter, folder / n) for n in "18"))
        measured = f"{large / small:.1f}× the time ({large:.3f} against {small:.3f} s)"
        name = f"MultiRecordStrategy, {type(splitter).__name__}, 8× the input"
        yield name, measured, "≤ 12×", large / small <= 12


def descriptors(folder):
    names = [f"part-{n}.tsv" for n in range(1000)]
    for name in names:
        write_tsv(folder / name, 10, 60)
    before = most = len(os.listdir("/dev/fd"))
    composite = CompositeTSVFile(names, root=folder)
    for pick in random.Random(0).sample(range(len(composite)), len(composite)):
        composite[pick]
        most = max(most, len(os.listdir("/dev/fd")))
    yield "Descriptors for 1,000 files", str(most - before), "≤ 40", most - before <= 40


def main(scale=1.0):
    with tempfile.TemporaryDirectory() as name:
        folder, scale = Path(name), float(scale)
        return report_rows([*descriptors(folder), *speeds(folder, scale), *growth(folder, scale)])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
