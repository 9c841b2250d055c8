"""Time one side of one job in this process, and print the figures as JSON."""

import argparse
import asyncio
import json
import os
import pkgutil
import re
import resource
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.job import SPARE_CA, Setting, Tally
from tests.benchmarks.jobs import JOBS


class TimedTally(Tally):
    """Notes when the last batch came, so that neither its check nor closing the client is timed."""

    def __init__(self, job):
        super().__init__(job.text_of, thorough=job.picks is not None)
        self._time_opening = job.time_opening

    def start(self):
        self.began, self.cpu_before = time.perf_counter(), time.process_time()

    def opened(self):
        if not self._time_opening:
            self.start()

    def add(self, records):
        self.last, self.cpu_after = time.perf_counter(), time.process_time()
        super().add(records)


def isolate(ca_file):
    """No account or proxy of the user's, and the same trusted roots for every side."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "SSL_CERT_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        SSL_CERT_FILE=ca_file or str(SPARE_CA),
    )


async def measure(side, setting, tally):
    loaded = set(sys.modules)
    tally.start()
    await side(setting, tally)
    return {
        "seconds": tally.last - tally.began,
        "cpu_seconds": tally.cpu_after - tally.cpu_before,
        "megabytes": peak_memory() / 1e6,
        "tally": tally.result(),
        "late_imports": sorted(sys.modules.keys() - loaded),
    }


def peak_memory():
    # Not getrusage, whose peak starts from the parent's.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--peer", action="store_true", help="run the peer")
    parser.add_argument("--window", type=int, help="the peer's window, if it has one")
    parser.add_argument("--gap", type=int, default=0, help="the bytes that the peer merges across")
    parser.add_argument("--store", type=json.loads, help="a running store's storage options")
    arguments = parser.parse_args()
    job = JOBS[arguments.job]
    if arguments.peer and job.windows and not arguments.window:
        parser.error("this job's peer needs --window")
    side = pkgutil.resolve_name(
        f"tests.benchmarks.sides.{job.peer if arguments.peer else job.ours}"
    )
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        options = arguments.store
        if options is None:
            from tests.benchmarks.stage import serve

            _, options = stack.enter_context(serve(job))
        isolate(options.get("verify"))
        window, gap, picks = arguments.window, arguments.gap, job.picks and job.picks()
        setting = Setting(f"{job.data.name}/", options, window, job.batch, gap, picks)
        print(json.dumps(asyncio.run(measure(side, setting, TimedTally(job)))))


if __name__ == "__main__":
    main()
