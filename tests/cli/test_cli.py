"""The command line, run as a user runs it."""

import gzip
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version

import pytest

COMMAND = [sys.executable, "-m", "aioshard"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
LINES = [f"line {n}\té\n".encode() for n in range(30_000)]


def run(*arguments, stdin=b""):
    return subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True)


def output(*arguments, stdin=b""):
    done = run(*arguments, stdin=stdin)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def complaint(done, status):
    assert done.returncode == status
    [line] = done.stderr.decode().splitlines()
    return line


def fill(folder):
    (folder / "a.txt.gz").write_bytes(gzip.compress(b"".join(LINES[:7])))
    (folder / "b.txt.gz").write_bytes(gzip.compress(b"".join(LINES[7:])))
    return folder


@pytest.fixture
def data(tmp_path):
    return fill(tmp_path)


def test_ls(data):
    a, b = data / "a.txt.gz", data / "b.txt.gz"
    assert output("ls", b, a).decode() == f"{b}\n{a}\n"
    assert output("ls", "-l", data / "a*", "-").decode() == f"{a.stat().st_size}\t{a}\n-\t-\n"


def test_ls_hides_a_signature(far):
    url = f"{far.endpoint}/data/a.txt.gz"
    fill(far.folder)
    assert output("ls", f"{url}?sig=hush").decode() == f"{url}?***\n"


def test_cat_and_count(data):
    assert output("cat", data) == b"".join(LINES)
    assert output("count", data) == b"30000\n"


@pytest.mark.parametrize("count", [None, 0, 1500, 40_000])
def test_head(data, count):
    option = [] if count is None else ["-n", count]
    assert output("head", *option, data) == b"".join(LINES[: 10 if count is None else count])


def test_standard_input():
    packed = gzip.compress(b"a\tb\n")
    assert output("cat", "-", "--format", "tsv", "--compression", "gzip", stdin=packed) == b"a\tb\n"


def test_byte_lines_are_unchanged_and_stay_apart(tmp_path):
    (tmp_path / "a").write_bytes(b"one\xff\r\nunfinished")
    (tmp_path / "b").write_bytes(b"next\n")
    assert output("cat", tmp_path, "--format=byte_lines") == b"one\xff\r\nunfinished\nnext\n"


def test_json_strings_and_lists_stay_json(tmp_path):
    values = ["a\nb", ["x", "y"], {"é": None}, float("inf"), "\ud800", 2**70]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(value) + "\n" for value in values))
    assert list(map(json.loads, output("cat", tmp_path).decode().splitlines())) == values


def test_a_json_array_is_counted_and_resharded(tmp_path):
    (source := tmp_path / "a.json").write_text('[{"a":\n1.50},\n {"a": 2}]')
    assert output("count", source) == b"2\n"
    assert run("reshard", source, tmp_path / "b.jsonl").returncode == 0
    assert (tmp_path / "b.jsonl").read_text() == '{"a": 1.50}\n{"a": 2}\n'


def test_storage_options(far):
    fill(far.folder)
    options = ["--option", "anon=true", "-o", f"client_kwargs.endpoint_url={far.endpoint}"]
    assert output("count", f"{far.url}/*.gz", *options) == b"30000\n"


def test_version():
    assert output("--version").decode() == f"aioshard {version('aioshard')}\n"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["cat", "no\nsuch.txt"], 1, "such.txt"),
        (["cat", "-", "--format", "nope"], 1, "nope"),
        (["ls", "-", "-o", "secrte=hush"], 1, "secrte"),
        (["ls", "-", "-o", "hush=="], 2, "KEY=VALUE"),
        (["head", "-", "-n", "-1"], 2, "-n"),
        (["https://127.0.0.1/a?sig=hush"], 2, "command"),
        ([], 2, "--help"),
    ],
)
def test_an_error_is_one_line_without_secrets(arguments, status, words):
    done = run(*arguments)
    line = complaint(done, status)
    assert words in line
    assert "hush" not in line
    assert done.stdout == b""


def test_records_before_a_fault_are_printed_but_no_count_is(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b"1\n2\n{oops\n")
    done = run("cat", tmp_path)
    assert "a.jsonl, offset 4" in complaint(done, 1)
    assert done.stdout == b"1\n2\n"
    assert run("count", tmp_path).stdout == b""
    assert output("head", "-n", 2, tmp_path) == b"1\n2\n"


def test_a_closed_pipe_is_quiet(data):
    with subprocess.Popen([*COMMAND, "cat", data], **PIPES) as process:
        assert process.stdout.readline() == LINES[0]
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_an_error(data):
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*COMMAND, "cat", data], stdout=full, stderr=subprocess.PIPE)
    assert "No space" in complaint(done, 1)


def test_ctrl_c_while_waiting_for_input():
    # A test run in the background inherits an ignored SIGINT, which a handler does not pass on.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        process = subprocess.Popen([*COMMAND, "cat", "-"], **PIPES)
    finally:
        signal.signal(signal.SIGINT, previous)
    with process:
        process.stdin.write(b"".join(LINES[:100]))
        process.stdin.flush()
        assert process.stdout.readline() == LINES[0]
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"aioshard: interrupted\n")


def test_progress_goes_to_a_terminal(data):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*COMMAND, "count", data], stdout=subprocess.PIPE, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal with EIO.
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        assert (process.stdout.read(), process.wait()) == (b"30000\n", 0)
    assert shown
