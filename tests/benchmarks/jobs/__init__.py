from tests.benchmarks.jobs import formats, lines, rows

JOBS = {job.name: job for module in (lines, formats, rows) for job in module.JOBS}
