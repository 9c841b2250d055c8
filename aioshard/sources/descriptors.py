"""The process's file descriptors: how many connections may take, and whether any are left."""

import errno
import os
import weakref

NO_DESCRIPTORS = (
    "The process has run out of file descriptors (too many open files); close some, or raise the "
    "limit with `ulimit -n`"
)

in_use: weakref.WeakSet[object] = weakref.WeakSet()
"""The open connections and pollers of all clients. A forked child counts only its own."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=in_use.clear)


def lacks_descriptors() -> bool:
    """Whether no descriptor is left. Name lookups and SDKs report that as some other failure."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return error.errno in (errno.EMFILE, errno.ENFILE)
    return False
