"""The Hadoop settings and credentials of a child process. Secrets go in private files."""

import base64
import os
import shutil
import socket
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from io import BytesIO
from typing import Any

from aioshard.errors import AccessError
from aioshard.sources.hdfs.names import check_authority, with_port

_RPC_PORT = 8020
_SERVICE = "aioshard"
_FAILOVER = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"


class Identity:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._folder: str | None = None
        self._namenodes = [with_port(host, _RPC_PORT) for host in options.get("namenodes", ())]
        for host in self._namenodes:
            check_authority(host, None)

    def root(self, authority: str) -> str:
        """The file system as Hadoop is to name it. Empty for that of its own configuration."""
        authority = _SERVICE if self._namenodes else authority
        return authority and f"hdfs://{authority}"

    def settings(self) -> dict[str, str]:
        # `fetch` does the retrying. Hadoop's own retries would last for minutes.
        settings = {
            "dfs.client.failover.max.attempts": str(max(4, len(self._namenodes))),
            "dfs.client.failover.sleep.base.millis": "50",
            "dfs.client.retry.window.base": "50",
            "ipc.client.connect.max.retries": "0",
        }
        if self._namenodes:
            names = {f"nn{number}": host for number, host in enumerate(self._namenodes)}
            settings[f"dfs.ha.namenodes.{_SERVICE}"] = ",".join(names)
            settings["dfs.nameservices"] = _SERVICE
            settings[f"dfs.client.failover.proxy.provider.{_SERVICE}"] = _FAILOVER
            for name, host in names.items():
                settings[f"dfs.namenode.rpc-address.{_SERVICE}.{name}"] = host
        if self._options.get("kerberos"):
            settings["hadoop.security.authentication"] = "kerberos"
        return settings | dict(self._options.get("extra_conf", {}))

    def environment(self, authority: str, token: str | None) -> dict[str, str]:
        """Blocks, if there is a token."""
        environment = dict(os.environ)
        if user := self._options.get("user"):
            environment["HADOOP_USER_NAME"] = user
        if token:
            content = _token_file(token, _services(_SERVICE if self._namenodes else authority))
            environment["HADOOP_TOKEN_FILE_LOCATION"] = self.private_file(content)
        return environment

    def private_file(self, content: bytes) -> str:
        # Not `TemporaryDirectory`, which a forked child would remove when it exits.
        self._folder = self._folder or tempfile.mkdtemp(prefix="aioshard-")
        descriptor, path = tempfile.mkstemp(dir=self._folder)
        with open(descriptor, "wb") as file:
            file.write(content)
        return path

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def _services(authority: str) -> set[str]:
    """Each name under which a client may look for this file system's token."""
    host, _, port = with_port(authority, _RPC_PORT).rpartition(":")
    names = {f"ha-hdfs:{authority}", f"{host}:{port}"}
    with suppress(OSError, UnicodeError):
        names.add(f"{socket.gethostbyname(host)}:{port}")
    return names


def _token_file(token: str, services: set[str]) -> bytes:
    """Hadoop's token storage. A token from WebHDFS names another kind and port, so both are set."""
    try:
        fields = BytesIO(base64.urlsafe_b64decode(token + "=="))
        secret = _sized(_field(fields)) + _sized(_field(fields))
    except (ValueError, IndexError):
        raise AccessError("the token is not a Hadoop delegation token") from None
    kind = _sized(b"HDFS_DELEGATION_TOKEN")
    names = [_sized(service.encode()) for service in services]
    tokens = b"".join(name + secret + kind + name for name in names)
    return b"HDTS\0" + bytes([len(names)]) + tokens + b"\0"


def _field(stream: BytesIO) -> bytes:
    """A length of 128 or more is a byte that counts down from 0x90, and that many further bytes."""
    size = stream.read(1)[0]
    if size > 0x7F:
        if not 0x8E <= size <= 0x8F:
            raise ValueError
        size = int.from_bytes(stream.read(0x90 - size))
    if len(data := stream.read(size)) != size:
        raise ValueError
    return data


def _sized(data: bytes) -> bytes:
    size = len(data)
    return (bytes([size]) if size <= 0x7F else b"\x8e" + size.to_bytes(2)) + data
