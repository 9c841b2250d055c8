"""`tf.train.Example` and SageMaker's `Record` as plain dicts. The numbers are field numbers."""

from collections.abc import Callable
from typing import Any

from aioshard.formats import protobuf
from aioshard.formats.protobuf import Field

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = _FEATURE_KINDS = 1, 2, 3
_FLOAT32, _FLOAT64, _INT32, _BYTES = _VALUE_KINDS = 2, 3, 7, 9


def decode_examples(frames: list[bytes]) -> list[dict[str, Any]]:
    return _decode(frames, _example, "tf.train.Example")


def decode_sagemaker_records(frames: list[bytes]) -> list[dict[str, Any]]:
    return _decode(frames, _record, "SageMaker Record")


def _decode(
    frames: list[bytes], convert: Callable[[list[Field]], dict[str, Any]], name: str
) -> list[dict[str, Any]]:
    try:
        return [convert(protobuf.fields(frame)) for frame in frames]
    except ValueError as error:
        raise ValueError(
            f"the payload is no {name} ({error}); leave out payload= to get its bytes"
        ) from None


def _example(example: list[Field]) -> dict[str, Any]:
    features = protobuf.entries(protobuf.submessage(example, 1), 1)
    return {name: _feature(feature) for name, feature in features}


def _feature(feature: list[Field]) -> list[bytes] | list[float] | list[int]:
    kind, values = protobuf.choice(feature, _FEATURE_KINDS)
    if kind == _FLOAT_LIST:
        return protobuf.floats(values, 1, "f")
    if kind == _INT64_LIST:
        return protobuf.signed(values, 1, bits=64)
    return protobuf.byte_strings(values, 1)


def _record(record: list[Field]) -> dict[str, Any]:
    return {
        "features": {name: _value(value) for name, value in protobuf.entries(record, 1)},
        "label": {name: _value(value) for name, value in protobuf.entries(record, 2)},
        "uid": protobuf.text(record, 3),
        "metadata": protobuf.text(record, 4),
        "configuration": protobuf.text(record, 5),
    }


def _value(value: list[Field]) -> dict[str, Any]:
    kind, tensor = protobuf.choice(value, _VALUE_KINDS)
    if kind == _BYTES:
        return {
            "values": protobuf.byte_strings(tensor, 1),
            "content_type": protobuf.text(tensor, 2),
        }
    return {
        "values": (
            protobuf.signed(tensor, 1, bits=32)
            if kind == _INT32
            else protobuf.floats(tensor, 1, "f" if kind == _FLOAT32 else "d")
        ),
        "keys": protobuf.unsigned(tensor, 2),
        "shape": protobuf.unsigned(tensor, 3),
    }
