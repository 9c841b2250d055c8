import ssl
from contextlib import AsyncExitStack, ExitStack
from types import SimpleNamespace

import pytest
import trustme

from aioshard.runtime.threads import Threads
from aioshard.sources import Sources
from tests.sources.scripted import Server


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(answer, context=None):
            server = Server(answer, context)
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture
async def source_for(anyio_backend):
    """A bare source, for what the public API hides: single ranges and single attempts."""
    async with AsyncExitStack() as stack:
        threads = Threads()
        stack.push_async_callback(threads.aclose)

        def make(url, options=None):
            sources = Sources(options, None, threads)
            stack.push_async_callback(sources.aclose)
            return sources.for_url(url)

        yield make


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A private CA: its `bundle`, and a server's `context` for any name."""
    ca = trustme.CA()
    bundle = tmp_path_factory.mktemp("ca") / "ca.pem"
    ca.cert_pem.write_to_path(bundle)

    def context(name="127.0.0.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert(name).configure_cert(context)
        return context

    return SimpleNamespace(bundle=str(bundle), context=context)
