"""The work on each picture."""

import threading
from io import BytesIO

from PIL import Image

from tests.benchmarks.job import WORKER_THREADS

Image.preinit()  # Or it would import its decoders on the clock.


def resize(sample):
    WORKER_THREADS.add(threading.get_ident())
    return sample["__key__"], Image.open(BytesIO(sample["jpg"])).resize((224, 224))
