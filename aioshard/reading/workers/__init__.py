"""Decoding on several threads or processes, for a reader with `workers`.

A `Dispatcher` stands between the producer's channel and the consumer's. It divides the blocks into
jobs, gives them to a pool, and passes the blocks on in their order with the outcomes attached. The
consumer does the rest as it does without workers, so order, errors and states stay the same.
"""
