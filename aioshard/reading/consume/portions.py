"""Dividing the channel's blocks into portions that take a moment each to decode."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from aioshard.arguments import MIB
from aioshard.batching import View
from aioshard.errors import SpecError
from aioshard.plan.epochs import Epochs, barren_epochs
from aioshard.plan.progress import Progress
from aioshard.plan.state import State
from aioshard.reading.blocks import ArrowBlock, Block
from aioshard.reading.channel import Channel
from aioshard.reading.consume.decoding import Decoder
from aioshard.reading.consume.provider import Portion
from aioshard.runtime.signals import Signal
from aioshard.runtime.threads import Threads

# Either takes a few milliseconds to decode, which is as long as we hold the event loop.
_MOST_BYTES = 1 * MIB
_MOST_FRAMES = 2048
_FUNCTION_SECONDS = 0.02  # Of `where` and `transform` in one hop to a thread; closing waits for it.
_SPARSE = 16  # A portion that keeps under one frame in this many lets go of its block.
_MOST_DROPPED = 10_000  # Records in a row that a `where` which samples at random may well drop.


class Place(NamedTuple):
    sequence: int
    frame: int
    fruitful_epoch: int
    """The last epoch that gave a record, or that was not read from its start."""


class Portions:
    def __init__(
        self,
        channel: Channel,
        decoder: Decoder,
        dump: Callable[[Progress], State],
        schedule: Epochs,
        threads: Threads,
    ) -> None:
        self._channel = channel
        self._decoder = decoder
        self._dump = dump
        self._order = schedule.order
        self._units = schedule.units
        self._dropped = math.inf
        """Frames since the last record, once there has been one."""
        self._threads = threads
        self._pace = 4 if decoder.calls_user else _MOST_FRAMES
        self._job: tuple[tuple[Block, int, View], Future[Portion], Signal] | None = None

    def poll(self, place: Place, on_loop: bool, view: View) -> Portion | Signal:
        block = self._channel.get(place.sequence)
        if not isinstance(block, Block):
            return block or Portion([], place, ends_all=True)
        if self._job is None or self._job[0] != (block, place.frame, view):
            if not (on_loop and self._is_slow(block, view) and block.size):
                return self._prepare(block, place, view)
            self._submit(block, place, view)
        assert self._job is not None
        _, job, done = self._job
        if not done.is_set:
            return done
        if job.cancelled():
            return Portion([], place, ends_all=True)
        portion = job.result()
        if on_loop and portion.fault is None:
            block = self._channel.get(portion.after.sequence)
            if isinstance(block, Block) and block.size:
                # It works while the caller does something else.
                self._submit(block, portion.after, view)
        return portion

    async def stop(self, *, wait: bool) -> None:
        """Drop the work that was begun ahead. With `wait`, let a function that is running end."""
        if self._job is not None and not self._job[1].cancel() and wait:
            await self._job[2].wait()

    def _is_slow(self, block: Block, view: View) -> bool:
        is_heavy = view == "records" and isinstance(block, ArrowBlock) and block.is_heavy
        return self._decoder.calls_user or is_heavy

    def _submit(self, block: Block, place: Place, view: View) -> None:
        job, done = self._threads.submit(self._prepare, block, place, view), Signal()
        job.add_done_callback(lambda _: done.set())
        self._job = (block, place.frame, view), job, done

    def _prepare(self, block: Block, place: Place, view: View) -> Portion:
        count, epoch = block.count(), block.step.group.epoch
        low = place.frame
        high = min(count, low + min(self._pace, 1 + count * _MOST_BYTES // (block.size + 1)))
        is_arrow = isinstance(block, ArrowBlock)
        is_slow = self._is_slow(block, view) if is_arrow else self._decoder.calls_user
        if view == "arrow" and isinstance(block, ArrowBlock):
            high = min(high, block.group_end(low)) if is_slow else block.group_end(low)
        began = time.monotonic()
        records, kept, fault = (
            self._decoder(block, low, high, view) if high > low else ([], (), None)
        )
        if is_slow:
            self._adjust_pace(high - low, time.monotonic() - began)
        fruitful = max(place.fruitful_epoch, epoch) if records else place.fruitful_epoch
        self._dropped = 0 if records else self._dropped + max(1, high - low)
        after = Place(block.sequence, high, fruitful)
        if high == count:
            after = Place(block.sequence + 1, 0, fruitful)
        fault = fault or block.fault or (None if records else self._barren(epoch - fruitful - 1))
        portion = Portion(records, after, fault=fault, ends_shard=block.ends_step and high == count)
        if records or (fault is None and (count or portion.ends_shard)):
            sparse = len(kept) * _SPARSE < high - low
            progress = _progress_by_record(block.tracker(), kept, None if fault else high, sparse)
            portion.state_after = lambda delivered: self._dump(progress(delivered))
            if records and not self._decoder.calls_user and (is_arrow or not self._order.shuffle):
                portion.rewind = partial(self._rewind, block, kept, fruitful)
        return portion

    def _rewind(self, block: Block, kept: Sequence[int], fruitful: int, index: int) -> Place:
        self._channel.put_back(block)
        return Place(block.sequence, kept[index], fruitful)

    def _adjust_pace(self, count: int, seconds: float) -> None:
        if count >= self._pace or seconds > _FUNCTION_SECONDS:
            fitting = int(count * _FUNCTION_SECONDS / max(seconds, 1e-6))
            self._pace = max(1, min(fitting, 4 * self._pace, _MOST_FRAMES))

    def _barren(self, empty_epochs: int) -> SpecError | None:
        order = self._order
        # Unless records are dropped, only the choice of a piece or row is left to chance.
        drops = self._decoder.drops_records
        shares = order.world_size if drops else min(order.world_size, self._units)
        if order.epochs is not None or empty_epochs < barren_epochs(order.shuffle, shares):
            return None
        if drops and self._dropped < _MOST_DROPPED:
            return None
        return SpecError(
            f"epochs=None would never give a record: a whole epoch holds none for rank "
            f"{order.rank} of {order.world_size}; check the data and where, or use fewer ranks"
        )


def _progress_by_record(
    by_frame: Callable[[int], Progress], kept: Sequence[int], end: int | None, sparse: bool
) -> Callable[[int], Progress]:
    """The last record also accounts for the dropped frames after it, up to `end`."""

    def progress(delivered: int) -> Progress:
        if delivered == len(kept) and end is not None:
            return by_frame(end)
        return by_frame(kept[delivered - 1] + 1)

    if sparse:
        return {n: progress(n) for n in range(bool(kept), len(kept) + 1)}.__getitem__
    return progress
