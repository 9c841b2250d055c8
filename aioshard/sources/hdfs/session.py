"""The `hdfs` package, set up for one cluster."""

from collections.abc import Mapping
from typing import Any

import requests
from hdfs.client import Client, _Request

from aioshard.arguments import MIB
from aioshard.errors import SpecError
from aioshard.sources.hdfs.calls import Call, CuttableAdapter, NextNameNode, current_call
from aioshard.sources.hdfs.failures import exception_in, refused
from aioshard.sources.wire.proxies import proxy_for


class _Literal(Client):  # type: ignore[misc]
    """Takes `#LATEST` for a name, and judges each answer before the package can lose its status."""

    def resolve(self, hdfs_path: str) -> str:
        return hdfs_path

    def _request(self, method: str, url: str, **options: Any) -> Any:
        call = current_call()
        assert call is not None
        scheme, _, netloc, *_ = url.split("/", 3)
        proxy = proxy_for(scheme[:-1], netloc)
        proxies = {scheme[:-1]: proxy} if proxy else None
        response = call.keep(super()._request(method, url, proxies=proxies, **options))
        if response.status_code < 400:
            return response
        name = exception_in(response.content)
        if name in ("StandbyException", "RetriableException"):
            raise NextNameNode(name)
        raise refused(response.status_code, response.headers, name, call.url)


class Cluster:
    """The NameNodes of one file system. Everything here blocks, and runs within a `Call`."""

    call = Call

    def __init__(self, origins: list[str], verify: bool | str, kerberos: bool, connections: int):
        self.origins = origins
        self._session = session = requests.Session()
        self._adapter = adapter = CuttableAdapter(connections)
        session.mount("http://", adapter)
        session.mount("https://", adapter)
        # Searching the environment and .netrc would take a third of each request's time.
        session.trust_env = False
        session.headers["Accept-Encoding"] = "identity"
        session.verify = verify
        if kerberos:
            _add_kerberos(session, origins[0])
        self._client = _Literal(";".join(origins), session=session)

    def ask(self, method: str, operation: str, path: str, query: Mapping[str, Any]) -> Any:
        """The package finds the active NameNode, and remembers it."""
        request = _Request(method, allow_redirects=False, stream=operation == "OPEN")
        response = request.to_method(operation)(self._client, path, **query)
        if response.is_redirect:
            response.content  # noqa: B018 (reading it frees the connection)
        return response

    def follow(self, method: str, address: str, data: bytes | None = None) -> Any:
        return self._client._request(
            method, address, data=data, allow_redirects=False, stream=method == "GET"
        )

    def next_chunk(self, response: Any) -> bytes:
        return response.raw.read1(MIB) or b""

    def close(self) -> None:
        # urllib3 leaves a dropped pool's sockets to the garbage collector.
        for manager in (self._adapter.poolmanager, *self._adapter.proxy_manager.values()):
            for key in manager.pools.keys():  # noqa: SIM118 (it cannot be iterated)
                manager.pools[key].close()
        self._session.close()


def _add_kerberos(session: Any, origin: str) -> None:
    try:
        from hdfs.ext.kerberos import KerberosClient
    except ImportError:
        raise SpecError("Kerberos needs one more package: pip install requests-kerberos") from None
    KerberosClient(origin, session=session)  # It leaves its authenticator on the session.
