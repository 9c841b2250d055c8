"""The race against other readers: `make bench`.

jobs/    what is raced: data, store, sides and targets. A module for each family of jobs
sides/   how each library does a job. A module for each library, imported only by its own runs
"""
