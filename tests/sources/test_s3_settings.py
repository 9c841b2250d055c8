"""Signatures, credentials, and the settings that AWS's own tools would find."""

import asyncio
import json
import logging
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from aioshard import AccessError, Shard, SpecError
from aioshard.sources.s3 import credentials
from aioshard.sources.s3.direct import find_route
from aioshard.sources.s3.settings import load_settings
from tests.sources.scripted import LINES, everything_in, joined, read, reply, s3_error, stored

pytestmark = pytest.mark.anyio

SHARD = Shard("s3://bucket/a", size=len(LINES))


def signer_of(request):
    """The key and the region."""
    scope = request.headers["authorization"].partition("Credential=")[2].split("/")
    return scope[0], scope[2]


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return tmp_path / "config"


@pytest.fixture
def process(tmp_path, config):
    """Sets what the profile's `credential_process` prints."""
    script, output = tmp_path / "issue.py", tmp_path / "keys.json"
    script.write_text(f"print(open({str(output)!r}).read())")
    config.write_text(f"[default]\ncredential_process = {sys.executable} -S {script}\n")

    def issue(key, minutes):
        keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "planted"}
        expires = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        output.write_text(json.dumps(keys | {"Expiration": expires}))

    return SimpleNamespace(issue=issue, script=script)


@pytest.mark.parametrize("extra", [{}, {"token": "t/+=", "requester_pays": True}])
async def test_signatures_are_botocores(serve, source_for, extra):
    server = serve(lambda request: stored(request, b"<ListBucketResult/>"))
    options = {"endpoint_url": server.url, "key": "id", "secret": "s/+", "region_name": "eu-west-3"}
    source = source_for("s3://bucket", options | extra)
    for key in ["plain", "a b+c%41#?[@]", "../a//é世~*'()&=:,"]:
        await joined(source.read(await source.stat(f"s3://bucket/{key}"), 1, 5))
        await source.list_page("s3://bucket/", prefix=key, recursive=False, token=key)
    signer = S3SigV4Auth(Credentials("id", "s/+"), "s3", "eu-west-3")
    assert len(server.requests) == 9
    for sent in server.requests:
        headers = {name: value for name, value in sent.headers.items() if name.startswith("x-amz")}
        assert headers.get("x-amz-security-token") == extra.get("token")
        request = AWSRequest(sent.method, server.url + sent.target, headers)
        request.context["timestamp"] = headers["x-amz-date"]
        text = signer.string_to_sign(request, signer.canonical_request(request))
        signer._inject_signature_to_request(request, signer.signature(text, request))
        assert sent.headers["authorization"] == request.headers["Authorization"]


@pytest.mark.parametrize(
    ("options", "bucket", "region", "address"),
    [
        ({}, "data", "eu-west-1", "data.s3.eu-west-1.amazonaws.com"),
        ({}, "a.b", "us-east-1", "s3.us-east-1.amazonaws.com/a.b"),
        ({}, "data", "cn-north-1", "data.s3.cn-north-1.amazonaws.com.cn"),
        ({"endpoint_url": "https://store.invalid:443"}, "data", "auto", "store.invalid/data"),
        ({"endpoint_url": "http://[::1]:9000"}, "data", "auto", "[::1]:9000/data"),
        (
            {
                "endpoint_url": "https://store.invalid",
                "config_kwargs": {"s3": {"addressing_style": "virtual"}},
            },
            "data",
            "auto",
            "data.store.invalid",
        ),
        ({"config_kwargs": {"use_fips_endpoint": True}}, "data", "us-east-1", None),
        ({"region_name": "us-iso-east-1"}, "data", "us-iso-east-1", None),
    ],
)
def test_addresses(options, bucket, region, address):
    unconnected = SimpleNamespace(origin=lambda *place: place)
    route = find_route(load_settings(options), unconnected, bucket, region)
    assert (route and route.host + route.root) == address


async def test_the_environment(serve, authority, monkeypatch):
    server, general = serve(stored, authority.context()), serve(stored)
    for name, value in {
        "ENDPOINT_URL": general.url,
        "ENDPOINT_URL_S3": server.url,
        "CA_BUNDLE": authority.bundle,
        "REGION": "ap-south-1",
        "ACCESS_KEY_ID": "from-env",
        "SECRET_ACCESS_KEY": "word",
        "SESSION_TOKEN": "session",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert await read(SHARD) == LINES
    assert signer_of(server.requests[0]) == ("from-env", "ap-south-1")
    assert server.requests[0].headers["x-amz-security-token"] == "session"
    inner = {"aws_access_key_id": "given", "aws_secret_access_key": "word", "region_name": "auto"}
    await read(SHARD, {"client_kwargs": inner | {"endpoint_url": general.url}})
    assert signer_of(general.requests[0]) == ("given", "auto")
    assert "x-amz-security-token" not in general.requests[0].headers


async def test_a_profile(serve, config, monkeypatch):
    server, general = serve(stored), serve(stored)
    config.write_text(
        "[profile work]\naws_access_key_id = from-file\naws_secret_access_key = word\n"
        f"region = sa-east-1\nendpoint_url = {general.url}\nservices = mine\n"
        f"[services mine]\ns3 =\n  endpoint_url = {server.url}\n"
    )
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "from-env")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "word")
    assert await read(SHARD, {"profile": "work"}) == LINES
    assert signer_of(server.requests[0]) == ("from-file", "sa-east-1")
    with pytest.raises(AccessError, match="'play'"):
        await read(SHARD, {"profile": "play", "endpoint_url": server.url})


async def test_no_credentials(serve):
    server = serve(stored)
    with pytest.raises(AccessError, match=r"s3://bucket/a: .*anon=True"):
        await read(SHARD, {"endpoint_url": server.url})
    assert await read(SHARD, {"endpoint_url": server.url, "anon": True}) == LINES
    assert "authorization" not in server.requests[0].headers


async def test_keys_are_renewed_before_they_expire(serve, source_for, process, monkeypatch):
    monkeypatch.setattr(credentials, "_RECHECK", 0)
    server = serve(stored)
    source = source_for(SHARD.url, {"endpoint_url": server.url})
    for key in ("first", "second"):
        process.issue(key, minutes=12)
        await source.stat(SHARD.url)
        assert signer_of(server.requests[-1])[0] == key


async def test_keys_are_renewed_when_refused(serve, source_for, process):
    server = serve(stored)
    source = source_for(SHARD.url, {"endpoint_url": server.url})
    process.issue("first", minutes=60)
    await source.stat(SHARD.url)
    process.issue("second", minutes=60)
    expired = s3_error(400, "ExpiredToken")
    server.answer = lambda request: stored(request) if "second" in signer_of(request) else expired
    assert await joined(source.read(SHARD, 0, None)) == LINES


async def test_a_session_tokens_function_is_called_once_for_all(serve, source_for):
    tokens = ["unused", "good", "expired"]
    server = serve(lambda r: stored(r) if "good" in r.headers.values() else reply(400))
    options = {"endpoint_url": server.url, "key": "id", "secret": "word", "token": tokens.pop}
    source = source_for(SHARD.url, options)
    reads = [joined(source.read(SHARD, 0, None)) for _ in range(50)]
    assert await asyncio.gather(*reads) == [LINES] * 50
    assert tokens == ["unused"]


async def test_broken_settings_show_no_secret(serve, config, process, caplog):
    caplog.set_level(logging.DEBUG)
    options = {"endpoint_url": serve(stored).url}
    process.script.write_text("raise SystemExit('planted')")
    with pytest.raises(AccessError) as failed:
        await read(SHARD, options)
    config.write_text("aws_secret_access_key = planted")
    with pytest.raises(SpecError, match="cannot parse") as unparsed:
        await read(SHARD, options)
    assert "planted" not in everything_in(failed.value) + everything_in(unparsed.value)
    assert "planted" not in caplog.text
