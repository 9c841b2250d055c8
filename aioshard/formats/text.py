"""Formats with one record on each line of text: `text` and `tsv`, and the base of `jsonl`."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import ClassVar, TypeVar

from aioshard.errors import CorruptError
from aioshard.formats.base import Cutter, Decode, Extent, Frames
from aioshard.formats.encodings import TextFormat
from aioshard.formats.lines import LineCutter
from aioshard.protocols import SplitContext
from aioshard.shard import Shard

T = TypeVar("T")


class LineFormat(TextFormat[T]):
    _drops_blanks: ClassVar[bool] = False

    @property
    def _in_ranges(self) -> bool:
        return self._can_enter(b"")

    @abstractmethod
    def _decode(self, encoding: str, frames: list[bytes]) -> list[T]: ...

    def _objection(self, shard: Shard, line: bytes, alone: bool) -> str | None:
        """Why a shard with this first line, `alone` or not, would be misread."""
        if alone and self.newline is None and b"\r" in line.rstrip(b"\r\n"):
            name = type(self).__name__
            return (
                f"the lines seem to end in a lone CR; pass format={name}(newline='\\r') if they "
                f"do, or {name}(newline='\\n') if the CR is data"
            )
        return None

    def _row_decoder(self) -> Decode:
        return _decoder(self, self._encoding_of(b"")[0])

    def _cutter(self, context: SplitContext, head: bytes, extent: Extent) -> Cutter:
        def make(encoding: str, inner: Extent) -> Cutter:
            decode = _decoder(self, encoding)
            cutter = LineCutter(context, inner, decode, drops_blanks=self._drops_blanks)
            return cutter if extent.start else _FirstLineCheck(cutter, context, self._objection)

        return self._text_cutter(context, head, extent, make)

    def _strings(self, encoding: str, frames: list[bytes]) -> list[str]:
        errors = self.errors
        try:
            return [
                frame.decode(encoding, errors).removesuffix("\n").removesuffix("\r")
                for frame in frames
            ]
        except UnicodeError as error:
            raise self._undecodable(error) from None


@lru_cache(maxsize=64)
def _decoder(line_format: LineFormat[T], encoding: str) -> Decode:
    """One object for all shards alike, so that a shuffled window is decoded in one call."""
    return partial(line_format._decode, encoding)


class _FirstLineCheck(Cutter):
    """Holds back the start of a shard until its first line is known to be acceptable."""

    def __init__(
        self,
        inner: Cutter,
        context: SplitContext,
        objection: Callable[[Shard, bytes, bool], str | None],
    ) -> None:
        self._inner = inner
        self._context = context
        self._objection = partial(objection, context.shard)
        self._held: list[bytes] | None = []
        self._size = 0
        self._line = b""

    def feed(self, data: bytes) -> Iterator[Frames]:
        if self._held is None:
            yield from self._inner.feed(data)
        else:
            self._held.append(data)
            self._size += len(data)
            if self._is_acceptable(self._held) or self._size > self._context.max_record:
                yield from self._release()
        self.done = self._inner.done

    def finish(self) -> Iterator[Frames]:
        if self._held is not None:
            self._refuse(self._line or b"".join(self._held), alone=True)
            yield from self._release()
        yield from self._inner.finish()

    def _is_acceptable(self, held: list[bytes]) -> bool:
        end = 0
        if not self._line:
            if not (end := held[-1].find(b"\n") + 1):
                return False
            self._line = b"".join([*held[:-1], held[-1][:end]])
            self._refuse(self._line, alone=False)
            if self._objection(self._line, True) is None:
                return True
        return bool(held[-1][end:].strip())

    def _refuse(self, line: bytes, *, alone: bool) -> None:
        if reason := self._objection(line, alone):
            raise CorruptError(reason, url=self._context.shard.url, offset=0)

    def _release(self) -> Iterator[Frames]:
        held, self._held, self._line = self._held or [], None, b""
        for data in held:
            yield from self._inner.feed(data)


@dataclass(frozen=True, kw_only=True)
class Text(LineFormat[str]):
    """Lines as `str`, without their line ends."""

    name = "text"
    suffixes = (".txt", ".text", ".log")

    def _decode(self, encoding: str, frames: list[bytes]) -> list[str]:
        return self._strings(encoding, frames)


@dataclass(frozen=True, kw_only=True)
class Tsv(LineFormat[list[str]]):
    """Lines split at tabs, with no header and no quoting."""

    name = "tsv"
    suffixes = (".tsv",)
    _columns_by = "position"

    def _decode(self, encoding: str, frames: list[bytes]) -> list[list[str]]:
        return [line.split("\t") for line in self._strings(encoding, frames)]
