"""Byte order marks, encodings and line ends, for every text format."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import Literal, TypeVar

from aioshard.arguments import one_of
from aioshard.errors import CorruptError
from aioshard.formats.base import Cutter, Extent, Format, Frames
from aioshard.formats.lines import has_line_head
from aioshard.protocols import SplitContext

T = TypeVar("T")

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_UNMARKED_UTF16 = re.compile(rb"(?:[ -~]\0){2}|(?:\0[ -~]){2}")
_KEEPS_ASCII = re.compile(r"utf-8|ascii|iso8859-\d+|cp(?:125\d|437|8[56]\d)|mac-\w+|koi8-\w")


@cache
def _canonical(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is not a text encoding that Python knows") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


@dataclass(frozen=True, kw_only=True)
class TextFormat(Format[T]):
    """The options of every text format. A byte order mark overrules `encoding`.

    Lines end at LF or CR LF. A shard whose lines seem to end in a lone CR is refused unless
    `newline` says that CR ends a line (`"\\r"`) or is data (`"\\n"`).
    """

    encoding: str = "utf-8"
    errors: str = "strict"
    newline: Literal["\n", "\r"] | None = None

    def __post_init__(self) -> None:
        _canonical(self.encoding)
        one_of("newline", self.newline, (None, "\n", "\r"))
        try:
            codecs.lookup_error(self.errors)
        except LookupError:
            raise ValueError(f"errors={self.errors!r} names no error handler") from None

    @property
    def _order_key(self) -> str:
        if self._can_enter(b""):
            return self.name
        return f"{self.name} {_canonical(self.encoding)} {self.newline!r}"

    @property
    def _translates_cr(self) -> bool:
        """Whether a lone CR must become LF for the cutter to see it."""
        return self.newline == "\r"

    def _has_head(self, head: bytes) -> bool:
        return has_line_head(head)

    def _can_enter(self, head: bytes) -> bool:
        return self._cuts_as_stored(self._encoding_of(head)[0])

    def _cuts_as_stored(self, encoding: str) -> bool:
        return not self._translates_cr and _KEEPS_ASCII.fullmatch(encoding) is not None

    def _encoding_of(self, head: bytes) -> tuple[str, int]:
        """The shard's encoding and the length of its mark."""
        for mark, encoding in _MARKS.items():
            if head.startswith(mark):
                return encoding, len(mark)
        return _canonical(self.encoding), 0

    def _text_cutter(
        self,
        context: SplitContext,
        head: bytes,
        extent: Extent,
        make: Callable[[str, Extent], Cutter],
    ) -> Cutter:
        """Put what the encoding needs before the cutter that `make` gives for an encoding."""
        encoding, mark = self._encoding_of(head)
        if extent.start == 0:
            self._refuse_unmarked(context, head)
        if not self._cuts_as_stored(encoding):
            return _Recoder(make("utf-8", extent), context, encoding, mark, self)
        if mark and extent.start == 0:
            return _AfterMark(make(encoding, extent._replace(start=mark)), mark)
        return make(encoding, extent)

    def _refuse_unmarked(self, context: SplitContext, head: bytes) -> None:
        if _UNMARKED_UTF16.match(head) and _canonical(self.encoding) == "utf-8":
            order = "be" if head[0] == 0 else "le"
            raise CorruptError(
                "this looks like UTF-16 without a byte order mark; if it is, pass "
                f"format={type(self).__name__}(encoding='utf-16-{order}')",
                url=context.shard.url,
                offset=0,
            )

    def _as_cut(self, head: bytes) -> tuple[bytes, str]:
        """The head as `_text_cutter` will pass it on, and the encoding that it then has."""
        encoding, mark = self._encoding_of(head)
        if self._cuts_as_stored(encoding):
            return head[mark:], encoding
        # The cutter reports undecodable bytes, after the records before them.
        errors = "replace" if self.errors == "strict" else self.errors
        text = codecs.getincrementaldecoder(encoding)(errors).decode(head[mark:])
        return text.encode(errors="surrogatepass"), "utf-8"

    def _mark_for(self, encoding: str) -> bytes:
        """What a file of frames in this encoding must start with for this format to read it."""
        return b"" if encoding == _canonical(self.encoding) else codecs.BOM_UTF8

    def _texts(self, encoding: str, frames: list[bytes]) -> list[str]:
        try:
            return list(map(bytes.decode, frames, repeat(encoding), repeat(self.errors)))
        except UnicodeError as error:
            raise self._undecodable(error) from None

    def _undecodable(self, error: UnicodeError) -> ValueError:
        return ValueError(
            f"the text is not valid {getattr(error, 'encoding', self.encoding)}; if it is in "
            f"another encoding, name it, as in format={type(self).__name__}(encoding='cp1252')"
        )


class _AfterMark(Cutter):
    def __init__(self, inner: Cutter, mark: int) -> None:
        self._inner = inner
        self._mark = mark

    def feed(self, data: bytes) -> Iterator[Frames]:
        # The head is fed in one piece, so the mark is never divided.
        data, self._mark = data[self._mark :], 0
        yield from self._inner.feed(data)
        self.done = self._inner.done

    def finish(self) -> Iterator[Frames]:
        return self._inner.finish()


class _Recoder(Cutter):
    """Turns a shard into UTF-8 for a cutter that looks for ASCII bytes. Offsets count the UTF-8."""

    def __init__(
        self, inner: Cutter, context: SplitContext, encoding: str, mark: int, text: TextFormat[T]
    ) -> None:
        self._inner = inner
        self._url = context.shard.url
        self._mark = self._fed = mark
        self._text = text
        self._encoding = encoding
        self._decoder = codecs.getincrementaldecoder(encoding)(text.errors)
        self._line_ends = io.IncrementalNewlineDecoder(None, translate=text._translates_cr)

    def feed(self, data: bytes) -> Iterator[Frames]:
        data, self._mark = data[self._mark :], 0
        return self._recode(data, final=False)

    def finish(self) -> Iterator[Frames]:
        yield from self._recode(b"", final=True)
        yield from self._inner.finish()

    def _recode(self, data: bytes, *, final: bool) -> Iterator[Frames]:
        self._fed += len(data)
        try:
            text = self._decoder.decode(data, final)
        except UnicodeError as error:
            offset = None
            if isinstance(error, UnicodeDecodeError):
                offset = self._fed - len(error.object) + error.start
                yield from self._pass_on(
                    error.object[: error.start].decode(self._encoding, "ignore"), final=True
                )
            reason = str(self._text._undecodable(error))
            raise CorruptError(reason, url=self._url, offset=offset) from None
        yield from self._pass_on(text, final=final)

    def _pass_on(self, text: str, *, final: bool) -> Iterator[Frames]:
        return self._inner.feed(self._line_ends.decode(text, final).encode(errors="surrogatepass"))
