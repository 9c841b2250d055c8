"""gcp-storage-emulator, and a bucket in it."""

import json
import uuid
from dataclasses import dataclass
from urllib.parse import quote
from urllib.request import Request, urlopen

import pytest

from tests.servers import need_server, running


def _post(address, data, kind):
    urlopen(Request(address, data, {"content-type": kind})).close()


@dataclass(frozen=True)
class GcsBucket:
    endpoint: str
    name: str

    # The emulator ignores conditions, and names no generation in a download.
    cannot = frozenset({"version"})

    @property
    def url(self):
        return f"gs://{self.name}"

    @property
    def storage_options(self):
        return {"gs": {"endpoint_url": self.endpoint, "anon": True}}

    def put(self, key, data):
        # Its one-request uploads fail on an empty body.
        start = f"{self.endpoint}/upload/storage/v1/b/{self.name}/o?uploadType=resumable"
        with urlopen(Request(f"{start}&name={quote(key, safe='')}", b"")) as session:
            _post(session.headers["location"], data, "application/octet-stream")


@pytest.fixture(scope="session")
def gcs_emulator(tmp_path_factory):
    """Its endpoint."""
    need_server("gcs")
    with running("gcs", tmp_path_factory.mktemp("gcs")) as exported:
        yield exported["STORAGE_EMULATOR_HOST"]


@pytest.fixture
def gcs(gcs_emulator):
    """An empty bucket in the emulator."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    _post(f"{gcs_emulator}/storage/v1/b", json.dumps({"name": name}).encode(), "application/json")
    return GcsBucket(gcs_emulator, name)
