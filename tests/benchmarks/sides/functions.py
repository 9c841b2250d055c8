"""The work on each record that both sides do. Worker processes import this, so it stays light."""

import time

CALLS = 3000
NAP = 0.005


def count_words(document):
    counts = {}
    for word in document["text"].split():
        counts[word] = counts.get(word, 0) + 1
    return document["id"], len(counts)


def nap(document):
    time.sleep(NAP)
    return document["id"]


def make_array(document):
    import numpy

    return numpy.full((3, 224, 224), document["id"], numpy.float32)
