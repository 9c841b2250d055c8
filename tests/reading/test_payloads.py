"""`tf.train.Example` and SageMaker's `Record`, from their writers and in every legal encoding."""

import random
import struct

import pytest

from aioshard import CorruptError
from aioshard.formats import RecordIO, TFRecord
from tests.formats.framing import sagemaker, tfrecord
from tests.outcome import outcome
from tests.support import DATA, read, read_bytes

pytestmark = pytest.mark.anyio

EXAMPLES, RECORDS = TFRecord(payload="example"), RecordIO(payload="protobuf")


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, kind, value=b""):
    return varint(number << 3 | kind) + value


def sized(number, *parts):
    return field(number, 2, varint(sum(map(len, parts))) + b"".join(parts))


def entry(number, name, *value):
    return sized(number, sized(1, name.encode()), sized(2, *value))


def example(*feature, name="f"):
    return sized(1, entry(1, name, *feature))


UNKNOWN = (
    field(20, 0, varint(300))
    + field(21, 1, bytes(8))
    + sized(22, b"?")
    + field(23, 5, bytes(4))
    + field(24, 3, sized(1, b"in a group") + field(24, 4))
)
INTS = [0, 127, 128, -1, 2**63 - 1, -(2**63)]


async def test_examples_from_tensorflow():
    path = DATA / "tfrecord/examples-00000-of-00003.tfrecord"
    assert await read(path, format=EXAMPLES) == [
        {"id": [n, -n], "name": [b"row-%d" % n], "x": [n / 4, 1.5]} for n in range(10)
    ]
    assert (await read(path, format=EXAMPLES, columns=["name"]))[3] == {"name": [b"row-3"]}


async def test_dense_and_sparse_records_from_sagemaker():
    dense = await read(DATA / "recordio/sagemaker_dense.pbr", format=RECORDS)
    assert [each["features"]["values"]["values"] for each in dense] == [
        [(4 * row + n) / 2 for n in range(4)] for row in range(6)
    ]
    path = DATA / "recordio/sagemaker_sparse.pbr"
    assert await read(path, format=RECORDS, columns=["features", "label"]) == [
        {
            "features": {"values": {"values": [3.0], "keys": [row], "shape": [50]}},
            "label": {"values": {"values": [row], "keys": [], "shape": []}},
        }
        for row in range(5)
    ]


@pytest.mark.parametrize(
    ("payload", "features"),
    [
        (b"", {}),
        (example(), {"f": []}),
        (example(sized(1, sized(1), sized(1, b"x" * 300)), name="é"), {"é": [b"", b"x" * 300]}),
        (example(sized(3, sized(1, *map(varint, INTS)))), {"f": INTS}),
        (example(sized(3, *(field(1, 0, varint(n)) for n in INTS))), {"f": INTS}),
        (
            example(
                sized(2, field(1, 5, struct.pack("<f", 1)), sized(1, struct.pack("<2f", 2, -0.5)))
            ),
            {"f": [1.0, 2.0, -0.5]},
        ),
        (UNKNOWN + example(UNKNOWN, sized(1, UNKNOWN, sized(1, b"x"))), {"f": [b"x"]}),
        (example(sized(3, sized(1, b"\1"))) + example(name="g") + example(), {"f": [], "g": []}),
        (
            example(sized(3, sized(1, b"\1")), sized(1), sized(3, sized(1, b"\2")) * 2),
            {"f": [2, 2]},
        ),
    ],
    ids=["empty", "no kind", "bytes", "packed", "unpacked", "mixed", "unknown", "merged", "oneof"],
)
async def test_each_encoding_of_an_example(payload, features):
    assert await read_bytes("a", tfrecord([payload]), format=EXAMPLES) == [features]


async def test_every_field_of_a_sagemaker_record():
    payload = (
        entry(1, "i", sized(7, sized(1, varint(-5), varint(2**31 - 1)), field(2, 0, varint(2**63))))
        + entry(1, "d", sized(3, field(1, 1, struct.pack("<d", 0.1)), sized(3, b"\1\1")))
        + entry(2, "image", sized(9, sized(1, b"\xff"), sized(2, b"image/png")))
        + sized(3, b"id")
        + sized(4, b"{}")
        + UNKNOWN
    )
    assert await read_bytes("a", sagemaker([payload]), format=RECORDS) == [
        {
            "features": {
                "i": {"values": [-5, 2**31 - 1], "keys": [2**63], "shape": []},
                "d": {"values": [0.1], "keys": [], "shape": [1, 1]},
            },
            "label": {"image": {"values": [b"\xff"], "content_type": "image/png"}},
            "uid": "id",
            "metadata": "{}",
            "configuration": None,
        }
    ]


@pytest.mark.parametrize(
    "bad",
    [
        example(sized(1, sized(1, b"abc")))[:-1],
        example(sized(2, sized(1, b"abc"))),
        example(sized(3, sized(1, b"\x80"))),
        sized(1, sized(1, sized(1, b"\xff"))),
        field(1, 0, b"\1"),
        field(5, 0, b"\xff" * 10 + b"\1"),
        field(5, 3),
        field(5, 4),
        field(5, 7),
        b"\0\0",
    ],
)
async def test_a_bad_payload_costs_one_record(bad):
    data = tfrecord([b"", bad, example()])
    got = await outcome("a", data, format=EXAMPLES)
    assert got.records == [{}]
    assert got.fails(CorruptError, 16, "no tf.train.Example")
    assert await read_bytes("a", data, format=EXAMPLES, on_error="skip") == [{}, {"f": []}]


@pytest.mark.parametrize(
    ("name", "splitter", "write"),
    [
        ("tfrecord/examples-00000-of-00003.tfrecord", EXAMPLES, tfrecord),
        ("recordio/sagemaker_sparse.pbr", RECORDS, sagemaker),
    ],
)
async def test_mangled_payloads_raise_nothing_but_corrupt_error(name, splitter, write):
    draw, mangled, skipped = random.Random(0), [], []
    for payload in map(bytearray, await read(DATA / name) * 100):
        payload[draw.randrange(len(payload))] = draw.randrange(256)
        mangled.append(bytes(payload))
    records = await read_bytes("a", write(mangled), format=splitter, on_error=skipped.append)
    assert 0 < len(skipped) == len(mangled) - len(records)


async def test_wrong_options():
    with pytest.raises(ValueError, match="payload must be one of"):
        TFRecord(payload="protobuf")
    with pytest.raises(ValueError, match="payload must be one of"):
        RecordIO(payload="example")
    with pytest.raises(ValueError, match="has no columns"):
        await read_bytes("a.tfrecord", tfrecord([b""]), columns=["f"])
