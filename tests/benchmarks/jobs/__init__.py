from tests.benchmarks.jobs import lines

JOBS = {job.name: job for module in (lines,) for job in module.JOBS}
