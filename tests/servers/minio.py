"""MinIO, and a bucket in it."""

from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from tests.servers import need_package, need_server, running


@dataclass(frozen=True)
class Minio:
    endpoint: str
    key: str
    secret: str
    client: Any
    """A synchronous botocore client for S3."""

    @property
    def storage_options(self):
        return {
            "endpoint_url": self.endpoint,
            "key": self.key,
            "secret": self.secret,
            "region_name": self.client.meta.region_name,
        }


@dataclass(frozen=True)
class Bucket:
    minio: Minio
    name: str

    @property
    def url(self):
        return f"s3://{self.name}"

    @property
    def storage_options(self):
        return self.minio.storage_options

    @property
    def refused_options(self):
        return {"secret": "wrong"}

    def put(self, key, data):
        self.minio.client.put_object(Bucket=self.name, Key=key, Body=data)


@contextmanager
def run_minio(folder):
    need_server("minio")
    session = need_package("botocore.session").Session()
    with running("minio", folder) as exported:
        endpoint = exported["AWS_ENDPOINT_URL"]
        key, secret = exported["AWS_ACCESS_KEY_ID"], exported["AWS_SECRET_ACCESS_KEY"]
        client = session.create_client(
            "s3",
            endpoint_url=endpoint,
            aws_access_key_id=key,
            aws_secret_access_key=secret,
            region_name=exported["AWS_REGION"],
        )
        with closing(client):
            yield Minio(endpoint, key, secret, client)
