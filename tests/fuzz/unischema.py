"""The pickled Unischema, and the arrays that its codecs store."""

import io
import json

import numpy as np
import pyarrow.parquet as pq

from aioshard.formats.columnar.unischema import arrays, safe_pickle, schema
from tests.fuzz.inputs import choose, numbered
from tests.support import DATA


def pickled(data):
    json.dumps([field.describe() for field in schema._fields(safe_pickle.load(data)).values()])


def _saved(save):
    values = [np.arange(6.0).reshape(2, 3), np.zeros(2, [("a", "<i4"), ("b", "S3")])]
    for value in values:
        save(file := io.BytesIO(), value)
        yield file.getvalue()


def seeds():
    files = sorted(DATA.glob("petastorm/*/_common_metadata"))
    pickles = [pq.read_metadata(file).metadata[schema._KEY] for file in files]
    zipped = _saved(lambda file, value: np.savez_compressed(file, arr=value))
    return numbered([pickles, _saved(np.save), zipped])


def check(data):
    parse, data = choose([pickled, arrays.from_npy, arrays.from_npz], data)
    try:
        parse(data)
    except ValueError:  # The reader makes a CorruptError of it.
        return False
    return True
