"""A single-node HDFS, and a folder in it for each of the three ways."""

import os
import random
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pytest

from tests.servers import need_package, need_server, running

USER = "tester"


@dataclass(frozen=True)
class Hdfs:
    web: str
    rpc: str
    home: Path
    session: Any

    def ask(self, method, operation, path, user=USER, data=None, **query):
        address = f"{self.web}/webhdfs/v1{quote(path)}"
        query |= {"op": operation, "user.name": user}
        response = self.session.request(method, address, params=query, data=data)
        response.raise_for_status()
        return response

    def token(self):
        answer = self.ask("GET", "GETDELEGATIONTOKEN", "/", renewer=USER)
        return answer.json()["Token"]["urlString"]

    def cancelled_token(self):
        self.ask("PUT", "CANCELDELEGATIONTOKEN", "/", token=(token := self.token()))
        return token

    @contextmanager
    def without_datanode(self):
        record = self.home / "datanode.pid"
        pid = int(record.read_text())
        command = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
        os.kill(pid, signal.SIGKILL)
        try:
            yield
        finally:
            # Through a shell that ends, so that the DataNode is no child of the tests.
            script = '"$@" </dev/null >>"$0.log" 2>&1 & echo $! >"$0.pid"'
            environment = os.environ | {"HADOOP_USER_NAME": "hdfs"}
            subprocess.run(
                ["bash", "-c", script, self.home / "datanode", *command],
                env=environment,
                check=True,
            )
            self._await_datanode()

    def _await_datanode(self):
        while True:
            with suppress(OSError):
                self.ask("PUT", "CREATE", "/.ready", "hdfs", b"ok", overwrite="true")
                return
            time.sleep(0.2)


@dataclass(frozen=True)
class Folder:
    server: Hdfs
    path: str
    origin: str
    storage_options: dict
    cannot: set = field(default_factory=set)

    @property
    def url(self):
        return self.origin + self.path

    def put(self, key, data):
        self.server.ask("PUT", "CREATE", f"{self.path}/{key}", data=data, overwrite="true")

    def get(self, key):
        return self.server.ask("GET", "OPEN", f"{self.path}/{key}").content

    def names(self, key=""):
        listing = self.server.ask("GET", "LISTSTATUS", f"{self.path}/{key}").json()
        return [status["pathSuffix"] for status in listing["FileStatuses"]["FileStatus"]]

    def forbid(self, key):
        self.server.ask("PUT", "SETPERMISSION", f"{self.path}/{key}", permission="000")


class WebFolder(Folder):
    many = 23  # The server's pages hold ten.


def free_ports(count):
    """The first of a run, below those that the system hands out to connections."""
    while True:
        first = random.SystemRandom().randrange(20000, 30000)
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


@contextmanager
def run_hdfs(folder, **environment):
    need_server("hdfs")
    with (
        need_package("requests").Session() as session,
        running("hdfs", folder, port=free_ports(6), **environment) as exported,
    ):
        session.trust_env = False
        yield Hdfs(exported["WEBHDFS_URL"], exported["HDFS_URL"], folder, session)


@pytest.fixture(scope="session")
def hdfs_server():
    with tempfile.TemporaryDirectory(prefix="hdfs-") as folder, run_hdfs(Path(folder)) as server:
        yield server


@pytest.fixture
def hdfs_path(hdfs_server, monkeypatch):
    """One empty folder, which the three ways of a test share."""
    for name in [name for name in os.environ if name.startswith("HADOOP_")]:
        monkeypatch.delenv(name)
    path = f"/test-{uuid.uuid4().hex[:12]}"
    hdfs_server.ask("PUT", "MKDIRS", path, "hdfs")
    hdfs_server.ask("PUT", "SETOWNER", path, "hdfs", owner=USER)
    return path


@pytest.fixture
def webhdfs(hdfs_server, hdfs_path):
    need_package("hdfs")
    origin = hdfs_server.web.replace("http", "webhdfs")
    return WebFolder(hdfs_server, hdfs_path, origin, {"user": USER})


@pytest.fixture
def native_hdfs(hdfs_server, hdfs_path):
    need_package("hdfs_native")
    return Folder(hdfs_server, hdfs_path, hdfs_server.rpc, {"user": USER})


@pytest.fixture
def hadoop_hdfs(hdfs_server, hdfs_path):
    options = {"user": USER, "hadoop_bin": str(hdfs_server.home / "bin" / "hadoop")}
    return Folder(hdfs_server, hdfs_path, hdfs_server.rpc, options, {"seek"})
