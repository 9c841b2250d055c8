"""A job's data and servers."""

import os
import shutil
import sys
from contextlib import ExitStack, contextmanager

import trustme

from aioshard.testing import FarStore
from tests.benchmarks.job import BUCKET, ROOT, SPARE_CA
from tests.servers.tls import tls_front


def prepare(data):
    """The folder of `data`, which is generated on first use."""
    folder = BUCKET / data.name
    if not folder.exists():
        print(f"Generating {folder.relative_to(ROOT)}", file=sys.stderr)
        draft = folder.with_name(f"{data.name}.partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        data.write(draft)
        os.sync()  # Or writing back would compete with the first runs.
        draft.rename(folder)
    return folder


@contextmanager
def serve(job):
    """A store, if the job has one, and its `storage_options`.

    Each run gets new servers, with no warm connections.
    """
    prepare(job.data)
    if job.store is None:
        yield None, {}
        return
    if not SPARE_CA.exists():
        trustme.CA().cert_pem.write_to_path(SPARE_CA)
    with ExitStack() as stack:
        store = stack.enter_context(FarStore(BUCKET, **job.store))
        for fault in job.faults:
            store.inject(**fault)
        options = store.storage_options
        if job.tls:
            front = stack.enter_context(tls_front(store.endpoint))
            options |= {"endpoint_url": front.endpoint, "verify": front.ca_file}
        yield store, options
