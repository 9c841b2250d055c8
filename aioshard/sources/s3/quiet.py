"""botocore's debug log prints signed headers and fetched credentials. This keeps ours out of it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ours = ContextVar("aioshard_sdk_call", default=False)


def _allow(record: logging.LogRecord) -> bool:
    # A warning's traceback quotes whatever a credential process has printed.
    return not _ours.get() or (record.levelno > logging.DEBUG and not record.exc_info)


def filter_sdk_loggers() -> None:
    """Call this once the SDK is imported. The application's own calls are logged as before."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith(("botocore.", "aiobotocore.")):
            logging.getLogger(name).addFilter(_allow)


@contextmanager
def quietly() -> Iterator[None]:
    before = _ours.set(True)
    try:
        yield
    finally:
        _ours.reset(before)
