"""Records as bytes. An encoder raises `ValueError` for one that would not read back the same."""

import codecs
import csv
import io
import json
import math
import re
import tarfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import astuple
from itertools import chain, product
from typing import Any

import msgspec

from aioshard.errors import AioshardError, SpecError
from aioshard.formats import recordio, tfrecord
from aioshard.formats.auto import Unnamed, detect_format
from aioshard.formats.base import Extent, Format, decode_one, reason_of
from aioshard.formats.compression import detect_codec
from aioshard.formats.csv import Csv, is_spark_part
from aioshard.formats.csv_head import DELIMITERS, ROWS_UNDER_A_TITLE
from aioshard.formats.encodings import TextFormat
from aioshard.formats.strangers import refuse_by_signature
from aioshard.protocols import SplitContext
from aioshard.shard import Shard

_BYTES = (bytes, bytearray, memoryview)
_ANY_DELIMITER = re.compile(f"[{DELIMITERS}]")
_LIKE_BINARY = "with this record, the start of the shard would be taken for a binary format"


class UnwritableError(ValueError, TypeError):
    """A record of the wrong type. Callers expect either base, so it is both."""


def _expect(record: object, kind: type | tuple[type, ...], what: str) -> None:
    if not isinstance(record, kind):
        raise UnwritableError(f"{what}, not {type(record).__name__}")


class Encoder:
    """By itself it is `raw`. An encoder changes only when a record is `accepted`."""

    when_empty = b""
    """What a shard without records starts with."""
    after = b""
    """What every shard ends with."""
    head_size = 0
    """How far into a shard a signature can reach beyond the first record."""

    def __init__(self, known: Format[Any] | None, url: str, is_compressed: bool) -> None:
        self._format = known
        self._context = SplitContext(Shard(url), 1 << 62)
        self._is_compressed = is_compressed

    def encode(self, record: Any) -> bytes:
        _expect(record, _BYTES, "a record of this format is bytes")
        return bytes(record)

    def as_first(self, record: Any, data: bytes) -> tuple[bytes, bytes]:
        """What a shard starts with if this is its first record, and the record's bytes there."""
        return b"", data

    def check_head(self, head: bytes) -> None:
        """A reader takes a shard's first bytes for a signature where it can."""
        if not self._is_compressed and detect_codec(self._context.shard.url, head) is not None:
            raise ValueError("a shard that starts with this record would be taken for compressed")

    def follows(self, record: Any, previous: object) -> object:
        """Check a record against what this gave for the one before it in its shard."""
        return None

    def accepted(self) -> None:
        pass

    def _check_by_reading(self, records: list[Any], data: bytes) -> None:
        assert self._format is not None
        data += self.after
        try:
            cutter = self._format._cutter(self._context, data, Extent())
            blocks = chain(cutter.feed(data), cutter.finish())
            read = [decode_one(block.decode, frame) for block in blocks for frame in block.cut()]
        except (AioshardError, ValueError) as error:
            raise ValueError(f"the record would not read back: {reason_of(error)}") from None
        if not _same(read, records):
            raise ValueError(f"the record would read back as {repr(read)[1:-1][:200] or 'none'}")


def _same(read: Any, given: Any) -> bool:
    if isinstance(read, dict) and isinstance(given, Mapping):
        return read.keys() == given.keys() and all(_same(read[key], given[key]) for key in read)
    if isinstance(read, list) and isinstance(given, list):
        return len(read) == len(given) and all(map(_same, read, given))
    if isinstance(read, float) and math.isnan(read):
        return isinstance(given, float) and math.isnan(given)
    return bool(read == given)


class _ByteLines(Encoder):
    def encode(self, record: Any) -> bytes:
        line = record if type(record) is bytes else super().encode(record)
        if not line or line.find(b"\n") != len(line) - 1:
            raise ValueError("a line must end in LF, and have no other")
        return line

    def as_first(self, record: Any, data: bytes) -> tuple[bytes, bytes]:
        self.check_head(data)
        return b"", data


class _Text(Encoder):
    head_size = 16

    def __init__(self, known: TextFormat[Any], url: str, is_compressed: bool) -> None:
        super().__init__(known, url, is_compressed)
        self._encoding = known._encoding_of(b"")[0]
        if not known._cuts_as_stored(self._encoding) or known.newline == "\r":
            raise SpecError(
                "text is written in UTF-8 or a code page of one byte, with LF line ends"
            )
        self._may_be_binary = known.name == Unnamed.name and _is_unnamed(url)
        if self._may_be_binary:
            self.head_size = tarfile.BLOCKSIZE

    def encode(self, record: Any) -> bytes:
        _expect(record, str, "a record of text is a str")
        return self._line(record)

    def as_first(self, record: Any, data: bytes) -> tuple[bytes, bytes]:
        # A reader drops a byte order mark, and looks for no signature or second mark after it.
        marks = (b"", codecs.BOM_UTF8) if self._encoding == "utf-8" else (b"",)
        return self._readable([record], ((mark, data) for mark in marks))

    def check_head(self, head: bytes) -> None:
        super().check_head(head)
        try:
            refuse_by_signature(head, "")
        except SpecError:
            raise ValueError(_LIKE_BINARY) from None
        if self._may_be_binary and Unnamed.format_of(head).name != Unnamed.name:
            raise ValueError(_LIKE_BINARY)

    def _readable(
        self, records: list[Any], choices: Iterable[tuple[bytes, bytes]]
    ) -> tuple[bytes, bytes]:
        """The first of these ways to begin a shard that reads back as the records."""
        refusals = []
        for before, data in choices:
            try:
                self.check_head(before + data)
                self._check_by_reading(records, before + data)
            except ValueError as refusal:
                refusals.append(str(refusal))
            else:
                return before, data
        raise ValueError(refusals[0])

    def _line(self, text: str) -> bytes:
        if "\n" in text or "\r" in text:
            raise ValueError("a line cannot hold a line end")
        return (text + "\n").encode(self._encoding)  # Formatting would give an enum's name.


def _is_unnamed(url: str) -> bool:
    try:
        return isinstance(detect_format([Shard(url)]), Unnamed)
    except SpecError:
        return False


class _Tsv(_Text):
    def encode(self, record: Any) -> bytes:
        _expect(record, (list, tuple), "a row of tsv is a list of str")
        try:
            text = "\t".join(record)
        except TypeError:
            raise UnwritableError("every field of a tsv row must be a str") from None
        if text.count("\t") != len(record) - 1:
            raise ValueError("a row needs at least one field, and a field cannot hold a tab")
        return self._line(text)

    def as_first(self, record: Any, data: bytes) -> tuple[bytes, bytes]:
        return super().as_first(list(record), data)


class _Jsonl(_Text):
    head_size = 0

    def encode(self, record: Any) -> bytes:
        try:
            data = msgspec.json.encode(record)
            if msgspec.json.decode(data) == record and self._encoding == "utf-8":
                return data + b"\n"
        except (ValueError, TypeError, OverflowError, RecursionError, msgspec.MsgspecError):
            pass
        try:  # It knows NaN, lone surrogates and subclasses.
            text = json.dumps(record, separators=(",", ":"))
            same = _same(json.loads(text), record)
        except (TypeError, RecursionError) as error:
            raise UnwritableError(f"the record is not JSON: {error}") from None
        if not same:
            raise ValueError("JSON has no tuples, and its keys are str")
        return self._line(text)


class _Csv(_Text):
    """The header is `names`, or else the keys of the first record."""

    def __init__(self, known: Csv, url: str, is_compressed: bool) -> None:
        super().__init__(known, url, is_compressed)
        self._csv = known
        self._is_settled = False
        self._names: tuple[str, ...] = ()
        self._headers = [b""]
        usual = Csv(delimiter=known.delimiter, names=known.names, header=known.header)
        self._unusual = astuple(known) != astuple(usual) or is_spark_part(url)
        self._text = io.StringIO()
        dialect: Any = {
            "delimiter": known.delimiter or ",",
            "quotechar": known.quote,
            "escapechar": known.escape,
        }
        self._writer, self._quoting_writer = (
            csv.writer(self._text, quoting=quoting if known.quote else csv.QUOTE_NONE, **dialect)
            for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
        )
        self._sep_line = f"sep={dialect['delimiter']}\r\n".encode()
        if known.names:
            self._use(tuple(known.names))
            self.accepted()

    def encode(self, record: Any) -> bytes:
        _expect(record, Mapping, "a row of csv is a dict of str")
        if not self._is_settled:
            self._use(tuple(record))
        if len(record) != len(self._names) or not all(map(record.__contains__, self._names)):
            raise ValueError(f"the row's keys must be {list(self._names)}, not {list(record)}")
        values = [record[name] for name in self._names]
        # Bare delimiters below a header of one cell would make it look like a title.
        is_one_text = len(values) == 1 and isinstance(values[0], str)
        data = self._row(values, is_one_text and bool(_ANY_DELIMITER.search(values[0])))
        if self._unusual or not "".join(values).strip():
            if self._csv._quotes_empty_rows:
                data = self._row(values, quotes=True)
            _, data = self.as_first(record, data)
        return data

    def as_first(self, record: Any, data: bytes) -> tuple[bytes, bytes]:
        values = [record[name] for name in self._names]
        if len(values) > 1 and not any(values) and not self._csv._quotes_empty_rows:
            rows = [data]  # `keep_empty` says whether such a row is a record.
        else:
            rows = [data, self._row(values, quotes=True)]
        return self._readable([record], product(self._headers, rows))

    def follows(self, record: Any, previous: object) -> object:
        """Counts the rows of one column that cannot be quoted, and notes the last's delimiters."""
        known = self._csv
        if known.quote or known.delimiter or known.names or len(self._names) > 1:
            return None
        count, above = previous if isinstance(previous, tuple) else (0, set())
        found = set(DELIMITERS).intersection(record[self._names[0]])
        if count < ROWS_UNDER_A_TITLE and found & above:
            raise ValueError(
                f"without quotes, {min(found & above)!r} in the first rows of one column would be "
                "taken for the delimiter; name the delimiter, as in Csv(delimiter=',')"
            )
        return count + 1, found

    def accepted(self) -> None:
        if not self._is_settled:
            self.when_empty = b""  # Which reads as no records, if no header does.
            with suppress(ValueError):
                self.when_empty, _ = self._readable([], product(self._headers, [b""]))
            self._is_settled = True

    def _use(self, names: tuple[str, ...]) -> None:
        headers = [b""]
        if self._csv._has_header:
            # A reader finds the delimiter in the header, so no candidate may be bare there.
            quotes = any(_ANY_DELIMITER.search(str(name)) for name in names)
            headers = [self._row(names, quotes), self._row(names, quotes=True)]
        # Only a first line can declare the delimiter, or be taken for a mark or a signature.
        # Without quotes, a later row might pass its check thanks to a line that its shard lacks.
        if self._csv.quote:
            headers.append(self._sep_line + headers[-1])
        self._names, self._headers = names, headers

    def _row(self, values: Any, quotes: bool = False) -> bytes:
        if not all(isinstance(value, str) for value in values):
            raise UnwritableError("the keys and values of a csv row must be str")
        self._text.seek(0)
        self._text.truncate()
        try:
            (self._quoting_writer if quotes else self._writer).writerow(values)
        except csv.Error as error:
            raise ValueError(f"the row cannot be written in this dialect: {error}") from None
        return self._text.getvalue().encode(self._encoding)


class _RecordIO(Encoder):
    def encode(self, record: Any) -> bytes:
        # One part, whatever it holds: MXNet's reader takes that, and SageMaker's nothing else.
        if len(payload := super().encode(record)) >= 1 << 29:
            raise ValueError("a RecordIO record must be under 512 MiB")
        return recordio.framed(payload)


class _TFRecord(Encoder):
    def encode(self, record: Any) -> bytes:
        return tfrecord.framed(super().encode(record))


_USUAL_KEY = re.compile(r"(?:[a-zA-Z0-9][\w-]*/)*[a-zA-Z0-9][\w-]*", re.ASCII).fullmatch
_USUAL_FIELD = re.compile(r"[a-z0-9]+(?:[._-][a-z0-9]+)*").fullmatch


class _Tar(Encoder):
    after = bytes(2 * tarfile.BLOCKSIZE)

    def encode(self, record: Any) -> bytes:
        _expect(record, Mapping, "a sample of tar is a dict")
        _expect(key := record.get("__key__"), str, "a sample needs a __key__ that is a str")
        fields = [field for field in record if field != "__key__"]
        parts = []
        for field in fields:
            _expect(field, str, "a field's name is a str")
            _expect(record[field], _BYTES, f"the field {field!r} must be bytes")
            content = bytes(record[field])
            member = tarfile.TarInfo(f"{key}.{field}")
            member.size = len(content)
            parts += [member.tobuf(), content, bytes(-len(content) % tarfile.BLOCKSIZE)]
        data = b"".join(parts)
        if not (fields and _USUAL_KEY(key) and all(map(_USUAL_FIELD, fields))):
            self._check_by_reading([record], data)
        return data

    def follows(self, record: Any, previous: object) -> object:
        if record["__key__"] == previous:
            raise ValueError(f"two samples in a row with the key {previous!r} would read as one")
        return record["__key__"]


ENCODERS: dict[str, Any] = {
    "raw": Encoder,
    "byte_lines": _ByteLines,
    "text": _Text,
    "jsonl": _Jsonl,
    "tsv": _Tsv,
    "csv": _Csv,
    "recordio": _RecordIO,
    "tfrecord": _TFRecord,
    "tar": _Tar,
}


def encoder_for(known: Format[Any] | None, url: str, is_compressed: bool) -> Encoder:
    name = "raw" if known is None else known.name
    if name not in ENCODERS:
        raise SpecError(f"{name} cannot be written; choose one of {', '.join(ENCODERS)}")
    if getattr(known, "payload", "bytes") != "bytes":
        raise SpecError(f"{name} is written from payloads that are bytes; serialise them first")
    encoder: Encoder = ENCODERS[name](known, url, is_compressed)
    return encoder
