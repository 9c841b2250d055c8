from tests.benchmarks.jobs import formats, lines

JOBS = {job.name: job for module in (lines, formats) for job in module.JOBS}
