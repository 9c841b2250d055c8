"""Race aioshard against its peer. The status is 1 if a target is missed."""

import argparse
import shlex
import sys

from tests.benchmarks.jobs import JOBS
from tests.benchmarks.race import command, race
from tests.benchmarks.report import report


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)}; by default all")
    parser.add_argument("--rounds", type=int, default=3, help="runs for each median (default 3)")
    parser.add_argument("--window", type=int, help="the peer's window, instead of a sweep")
    parser.add_argument(
        "--command", action="store_true", help="only print the command of one aioshard run"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - JOBS.keys():
        parser.error(f"no job is called {min(unknown)}; choose from {', '.join(JOBS)}")
    if arguments.rounds < 1 or (arguments.window is not None and arguments.window < 1):
        parser.error("--rounds and --window must be at least 1")
    jobs = [JOBS[name] for name in arguments.jobs or JOBS]
    if arguments.command:
        print(*(shlex.join(command(job)) for job in jobs), sep="\n")
        return 0
    outcomes = [race(job, arguments.rounds, arguments.window) for job in jobs]
    report(outcomes)
    return 0 if all(outcome.met for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
