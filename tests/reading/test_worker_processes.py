"""Worker processes beside the rest of a program: its start, its exit and its own classes."""

import pytest

from tests.support import lines, run_python


@pytest.fixture
def shard(tmp_path):
    (path := tmp_path / "numbers.txt").write_bytes(lines(map(str, range(30))))
    return path


def test_a_script_exits_while_several_pools_are_at_work(shard):
    script = """
        import sys, time, aioshard
        def work(line):
            time.sleep(600 * (line != "0"))
            return line
        readers = [aioshard.sync.open(sys.argv[1], transform=work, pool="process") for _ in "ab"]
        print(*map(next, readers))
    """
    assert run_python(script, shard) == "0 0\n"


def test_a_multiprocessing_child_exits_with_a_reader_open(shard):
    script = """
        import multiprocessing, sys, aioshard
        readers = []
        def load():
            readers.append(aioshard.sync.open(sys.argv[1], pool="process"))
            next(readers[0])
        (child := multiprocessing.get_context("fork").Process(target=load)).start()
        child.join(40)
        print(child.exitcode)
        child.kill()
    """
    assert run_python(script, shard) == "0\n"


def test_ctrl_c_spares_workers_that_are_starting(shard):
    script = """
        import signal, sys, time, psutil, aioshard
        def workers():
            children = psutil.Process().children()
            return [each for each in children if "--process-name" in each.cmdline()]
        with aioshard.sync.open(sys.argv[1], pool="process") as reader:
            while not workers():
                time.sleep(0.001)
            workers()[0].send_signal(signal.SIGINT)
            print(len(list(reader)))
    """
    assert run_python(script, shard) == "30\n"


def test_a_worker_that_loads_a_large_model_is_not_replaced(shard):
    script = """
        import os, sys, time, aioshard
        model = []
        def work(line):
            if not model:
                model.append(b"x" * 320_000_000)
                time.sleep(1.1)  # loky looks at a worker's memory once a second.
            return os.getpid()
        print(len(set(aioshard.sync.open(sys.argv[1], transform=work, pool="process"))))
    """
    assert run_python(script, shard) == "1\n"


def test_records_leave_their_class_in_the_main_script_unchanged(shard):
    script = """
        import dataclasses, enum, sys, aioshard
        logged = []
        Parity = enum.Enum("Parity", ["EVEN", "ODD"], start=0)
        @dataclasses.dataclass
        class Number:
            value: int
            parity: Parity
            seen = 0
            def log(self):
                logged.append(self.parity is Parity.ODD)
        parse = lambda line: Number(int(line), Parity(int(line) % 2))
        for number in aioshard.sync.open(sys.argv[1], transform=parse, pool="process"):
            number.log()
            Number.seen += 1
        print(sum(logged), Number.seen)
    """
    assert run_python(script, shard) == "15 30\n"
