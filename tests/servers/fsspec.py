"""Stores that are reached through fsspec: real SFTP and FTP servers, and an async file system."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.servers import SCRIPTS, need, need_package
from tests.servers.logins import PASSWORD, USER
from tests.servers.stores import in_folder

# Keeps paramiko from the keys of whoever runs the tests.
NO_KEYS = {"look_for_keys": False, "allow_agent": False}


@contextmanager
def serving(protocol, *packages):
    for package in ("fsspec", *packages):
        need(find_spec(package), f"the package {package} is not installed")
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-Wignore", "-m", "tests.servers.logins", protocol, folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=SCRIPTS.parents[1], **pipes) as server:
            port = int(server.stdout.readline())
            yield folder, f"{protocol}://{USER}:{PASSWORD}@127.0.0.1:{port}"


def new_folder(server, options=None, **more):
    root, url = server
    folder = Path(tempfile.mkdtemp(dir=root))
    return in_folder(folder, f"{url}/{folder.name}", options, folder=folder, **more)


@pytest.fixture(scope="session")
def sftp_server():
    with serving("sftp", "asyncssh", "paramiko") as server:
        yield server


@pytest.fixture(scope="session")
def ftp_server():
    with serving("ftp", "pyftpdlib") as server:
        yield server


@pytest.fixture
def sftp(sftp_server):
    return new_folder(sftp_server, {"sftp": NO_KEYS}, forbid=lambda key: None)


@pytest.fixture
def ftp(ftp_server):
    return new_folder(ftp_server, forbid=lambda key: None)


@pytest.fixture
def async_fsspec(tmp_path_factory):
    """Local files, by fsspec's own async wrapper."""
    fsspec = need_package("fsspec")
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

    class Wrapped(AsyncFileSystemWrapper):
        protocol, root_marker = "wrapped", "/"

        def __init__(self, **options):
            super().__init__(fsspec.filesystem("file"), **options)

    fsspec.register_implementation("wrapped", Wrapped, clobber=True)
    folder = tmp_path_factory.mktemp("wrapped")
    return in_folder(folder, f"wrapped://{folder}")
