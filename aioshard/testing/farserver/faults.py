"""Choosing the requests that get a fault."""

import random
from dataclasses import dataclass

from .messages import Request


@dataclass(slots=True)
class Fault:
    kind: str
    rate: float
    times: int | None
    match: str
    on: str
    seconds: float
    in_body: bool
    retry_after: float | None

    def fits(self, request: Request, is_kept_alive: bool) -> bool:
        return (
            self.times != 0
            and self.on in ("any", request.operation)
            and self.match in (request.key or request.query.get("prefix", ""))
            and (not self.kind.endswith("_range") or b"range" in request.headers)
            and (self.kind != "stale" or is_kept_alive)
        )


class Faults:
    def __init__(self, seed: int):
        self._faults: list[Fault] = []
        self._random = random.Random(seed)

    def add(self, fault: Fault) -> None:
        self._faults.append(fault)

    def clear(self) -> None:
        self._faults.clear()

    def draw(self, request: Request, is_kept_alive: bool) -> Fault | None:
        for fault in self._faults:
            if fault.fits(request, is_kept_alive) and self._random.random() < fault.rate:
                if fault.times is not None:
                    fault.times -= 1
                return fault
        return None
