"""Race aioshard against its peer. The status is 1 if a target is missed."""

import argparse
import shlex
import subprocess
import sys

from tests.benchmarks.job import ROOT
from tests.benchmarks.jobs import JOBS
from tests.benchmarks.race import command, race
from tests.benchmarks.report import report

# These print tables of their own.
ALONE = {
    name: [sys.executable, "-m", f"tests.benchmarks.{name}"] for name in ("shuffle", "caching")
}
NAMES = [*JOBS, *ALONE]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(NAMES)}; by default all")
    parser.add_argument("--rounds", type=int, default=3, help="runs for each median (default 3)")
    parser.add_argument("--window", type=int, help="the peer's window, instead of a sweep")
    parser.add_argument(
        "--command", action="store_true", help="only print the command of one aioshard run"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(NAMES):
        parser.error(f"no job is called {min(unknown)}; choose from {', '.join(NAMES)}")
    if arguments.rounds < 1 or (arguments.window is not None and arguments.window < 1):
        parser.error("--rounds and --window must be at least 1")
    names = arguments.jobs or NAMES
    jobs = [JOBS[name] for name in names if name in JOBS]
    if arguments.command:
        for name in names:
            print(shlex.join(command(JOBS[name]) if name in JOBS else ALONE[name]))
        return 0
    outcomes = [race(job, arguments.rounds, arguments.window) for job in jobs]
    if outcomes:
        report(outcomes)
    failed = [subprocess.run(ALONE[name], cwd=ROOT).returncode for name in names if name in ALONE]
    return 0 if not any(failed) and all(outcome.met for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
