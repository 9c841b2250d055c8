"""Azurite, and a container in it. The Azure SDK fills it and signs for it, as a second opinion."""

import base64
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest

from tests.servers import need_package, need_server, running

WRONG_KEY = base64.b64encode(b"another secret").decode()


@dataclass(frozen=True)
class Azurite:
    endpoint: str
    account: str
    key: str
    connection_string: str
    client: Any
    """The SDK's synchronous `BlobServiceClient`."""


@dataclass(frozen=True)
class Container:
    azurite: Azurite
    name: str

    @property
    def url(self):
        return f"az://{self.name}"

    @property
    def storage_options(self):
        return {"connection_string": self.azurite.connection_string}

    @property
    def refused_options(self):
        return {"account_host": self.azurite.endpoint, "account_key": WRONG_KEY}

    @property
    def client(self):
        return self.azurite.client.get_container_client(self.name)

    def put(self, key, data, **options):
        self.client.upload_blob(key, data, overwrite=True, **options)

    def sas(self, permission="rl", hours=1):
        return need_package("azure.storage.blob").generate_container_sas(
            self.azurite.account,
            self.name,
            self.azurite.key,
            permission=permission,
            expiry=datetime.now(UTC) + timedelta(hours=hours),
        )


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    need_server("azurite")
    sdk = need_package("azure.storage.blob")
    with running("azurite", tmp_path_factory.mktemp("azurite")) as exported:
        connection_string = exported["AZURE_STORAGE_CONNECTION_STRING"]
        with sdk.BlobServiceClient.from_connection_string(connection_string) as client:
            endpoint, account = exported["AZURE_STORAGE_ACCOUNT_URL"], exported["AZURITE_ACCOUNT"]
            yield Azurite(endpoint, account, exported["AZURITE_KEY"], connection_string, client)


@pytest.fixture
def azure(azurite):
    """An empty container in Azurite."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    azurite.client.create_container(name)
    return Container(azurite, name)
