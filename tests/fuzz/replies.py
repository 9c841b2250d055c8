"""HTTP replies to a ranged GET. A flight only searches the head, yet agrees with the parser."""

from aioshard import Shard
from aioshard.sources.transport.inline import RawInlineRead
from aioshard.sources.transport.ranges import ANSWERS, read_range
from aioshard.sources.transport.raw_reply import RawReply
from aioshard.sources.transport.replies import refusal
from tests.fuzz.inputs import choose, collect, finish, in_chunks, numbered
from tests.sources.scripted import chunked, reply

BODY = b"0123456789" * 3
SHARD = Shard("s3://bucket/a", size=len(BODY), version='"v1"')
RANGES = [(0, len(BODY)), (5, 15)]


def seeds():
    more = {"ETag": '"v1"', "Server": "any", "Vary": "Accept-Encoding"}
    whole = [reply(200, BODY, **more), chunked(BODY, **more)]
    whole += [b"HTTP/1.1 100 Continue\r\n\r\n" + whole[0], reply(200, BODY, content_length=None)]
    return numbered([whole, [reply(206, BODY[5:15], content_range="bytes 5-14/30", **more)]])


class Line:
    """Stands in for a connection."""

    listener = None

    def play(self, chunks):
        for chunk in chunks:
            if self.listener:
                self.listener.feed(chunk)
        if self.listener:
            self.listener.feed_end(orderly=True)

    def listen(self, listener):
        self.listener = listener

    def release(self, *, reuse):
        self.listener = None

    def resume_reading(self):
        pass


class Receiver:
    def __init__(self):
        self.chunks, self.whole = [], False
        self.received = self.chunks.append

    def completed(self):
        self.whole = True

    def needs_task(self):
        pass


def parsed(chunks):
    line = Line()
    lean = RawReply.taking_over(line, SHARD.url, body_left=0)
    line.play(chunks)
    return lean


def negotiated(first, chunks, start, stop):
    """A second request gets the same reply."""
    replies = [first]

    async def send(url, headers):
        lean = replies.pop() if replies else parsed(chunks)
        await lean.head()
        if lean.status not in ANSWERS:
            raise refusal(lean.status, lean.headers, url)
        return lean

    return read_range(send, SHARD, start, stop)


def by_parser(chunks, start, stop):
    parts, error = finish(collect(negotiated(parsed(chunks), chunks, start, stop)))
    return error or b"".join(parts)


def by_flight(chunks, start, stop):
    line, receiver = Line(), Receiver()
    line.listener = flight = RawInlineRead(
        line, SHARD, start, stop, receiver, lambda lean: negotiated(lean, chunks, start, stop)
    )
    line.play(chunks)
    parts, error = ([], None) if receiver.whole else finish(collect(flight.resume()))
    return error or b"".join(receiver.chunks + parts)


def check(data):
    (start, stop), data = choose(RANGES, data)
    for size in (len(data) or 1, max(1, len(data) - 4), 3 + len(data) // 50):
        chunks = in_chunks(data, size)
        outcome = by_parser(chunks, start, stop)
        assert not isinstance(outcome, bytes) or len(outcome) == stop - start
        flown = by_flight(chunks, start, stop)
        if flown != outcome:  # A flight does not check the syntax of fields that it has no use for.
            assert "not valid HTTP" in str(parsed(chunks)._error)
            assert flown == data.partition(b"\r\n\r\n")[2][: stop - start]
    return isinstance(outcome, bytes)
