"""Real servers for the tests. `make servers` installs them, each by its script in this folder."""

import importlib
import importlib.util
import os
import shlex
import socket
import subprocess
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parent
INSTALLED = SCRIPTS.parents[1] / ".servers"


def need(condition, reason):
    """Skip the test, or the module, unless `condition` holds. In CI nothing may be missing."""
    __tracebackhide__ = True
    if condition:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def need_package(name):
    """Import and return a package that a plain `make test` may lack."""
    __tracebackhide__ = True
    # Each parent too, since other packages share the names `google` and `azure`.
    for part in accumulate(name.split("."), "{}.{}".format):
        need(importlib.util.find_spec(part), f"the package {name} is not installed")
    return importlib.import_module(name)


def need_server(name):
    __tracebackhide__ = True
    need((INSTALLED / name / "installed").exists(), f"{name} is not installed: run `make servers`")


@contextmanager
def running(name, folder, port=None, **environment):
    """Run a server on a free port, and give the variables that its script exports.

    Its state goes to the empty `folder`, so several runs can share one installation.
    """
    for part in ("env", "installed"):
        (folder / part).symlink_to(INSTALLED / name / part)
    script = ["bash", SCRIPTS / f"{name}.sh"]
    try:
        exports = subprocess.check_output(
            [*script, "start", folder, str(port or free_port())],
            env=os.environ | environment,
            text=True,
        )
        yield dict(word.split("=", 1) for word in shlex.split(exports) if word != "export")
    finally:
        subprocess.run([*script, "stop", folder], check=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
