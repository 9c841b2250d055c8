"""Where a row reader's transform runs."""

import multiprocessing
import os
import threading

import pytest

from tests.servers import need_package
from tests.support import DATA

np = need_package("numpy")
need_package("cv2")
petastorm = need_package("aioshard.compat.petastorm")
pycarbon = need_package("aioshard.compat.pycarbon")

CARBON = DATA / "petastorm" / "pycarbon_style"
FIELDS = [("pid", np.int64, (), False), ("thread", np.int64, (), False)]


def read(make=petastorm.make_reader, before=lambda row: None, **options):
    def tag(row):
        before(row)
        return row | {"pid": os.getpid(), "thread": threading.get_ident()}

    spec = petastorm.TransformSpec(tag, edit_fields=FIELDS)
    with make(CARBON, transform_spec=spec, seed=3, **options) as reader:
        return list(reader)


def places(rows):
    return {(row.pid, row.thread) for row in rows}


@pytest.mark.parametrize("make", [petastorm.make_reader, pycarbon.make_reader])
@pytest.mark.parametrize("options", [{}, {"reader_pool_type": "dummy", "workers_count": 4}])
def test_without_workers_it_runs_in_the_calling_thread(make, options):
    more = {"is_batch": False} if make is pycarbon.make_reader else {}
    assert places(read(make, **options, **more)) == {(os.getpid(), threading.get_ident())}


@pytest.mark.parametrize("make", [petastorm.make_reader, pycarbon.make_carbon_reader])
def test_threads_run_at_once_and_keep_the_order(make):
    arrived, two_at_once = set(), threading.Event()

    def meet(row):
        arrived.add(threading.get_ident())
        if len(arrived) > 1:
            two_at_once.set()
        assert two_at_once.wait(20)

    rows = read(make, meet, workers_count=10)
    assert [row.id for row in rows] == [row.id for row in read(make)]


def test_processes_give_the_same_rows():
    options = {"predicate": petastorm.in_set(range(0, 100, 3), "id"), "filters": [("id", ">", 5)]}
    rows, expected = read(reader_pool_type="process", workers_count=2, **options), read(**options)
    assert os.getpid() not in {row.pid for row in rows}
    assert {type(row) for row in rows} == {type(expected[0])}
    np.testing.assert_equal([row[:-2] for row in rows], [row[:-2] for row in expected])


def test_a_function_that_cannot_be_pickled_still_runs():
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="cannot be pickled"):
        rows = read(before=lambda row: lock.locked(), reader_pool_type="process")
    assert places(rows) == {(os.getpid(), threading.get_ident())}


def in_daemon():
    rows = read(reader_pool_type="process", workers_count=2)
    return len(rows), {(pid == os.getpid(), t == threading.get_ident()) for pid, t in places(rows)}


def test_a_daemonic_process_uses_threads():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(in_daemon) == (100, {(True, False)})
