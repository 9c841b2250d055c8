"""A stand-in for a model server."""

import asyncio
import random

from tests.benchmarks.sides.functions import CALLS

CONCURRENCY = 64
SLOW = frozenset(random.Random(0).sample(range(CALLS), CALLS // 100))


async def call(document):
    await asyncio.sleep(1 if document["id"] in SLOW else 0.05)
    return document["id"]
