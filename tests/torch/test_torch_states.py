"""Checkpoints through torchdata's loader."""

import json
import multiprocessing
from collections import Counter
from functools import partial
from itertools import islice

import pytest

import aioshard
from tests.servers import need_package
from tests.torch.test_torch import QUIET, drain, flat, load, make, ranks

StatefulDataLoader = need_package("torchdata.stateful_dataloader").StatefulDataLoader

from aioshard.torch import MixDataset, ShardDataset, states  # noqa: E402

pytestmark = QUIET
stateful = partial(load, kind=StatefulDataLoader)


@pytest.fixture
def records(tmp_path):
    return make(tmp_path / "a", prefix="a") + make(tmp_path / "b", (30, 9), prefix="b")


BOTH = pytest.mark.parametrize("dataset", ["shards", "mix"], indirect=True)


@pytest.fixture
def dataset(request, tmp_path, records):
    """Makes a shuffled data set of all the records."""
    order = {"shuffle": True, "shuffle_buffer": 1000}

    def mix(epochs=1, **options):
        parts = [ShardDataset(tmp_path / name, epochs=epochs, **order) for name in "ab"]
        return MixDataset(parts, [2, 1], **{"until": "all"} | options)

    return (
        mix if getattr(request, "param", "") == "mix" else partial(ShardDataset, tmp_path, **order)
    )


def run(dataset, size, workers, steps=None, *, epoch=0, loader_batch=None, **options):
    """Each rank's batches, and all their states as JSON would bring them back."""
    given, saved = [], []
    for rank in ranks(size):
        data = dataset(**rank, **options)
        data.set_epoch(epoch)
        loader = stateful(data, workers, batch_size=loader_batch)
        given.append(list(islice(loader, steps)))
        saved += states(loader.state_dict())
    return given, json.loads(json.dumps(saved))


@pytest.mark.parametrize(
    ("dataset", "workers", "limit"),
    [("shards", 0, 11), ("mix", 0, None), ("shards", 2, None), ("mix", 2, 11)],
    indirect=["dataset"],
)
def test_a_loader_resumes_exactly_and_then_follows_set_epoch(dataset, workers, limit):
    def fresh(epoch, **options):
        data = dataset(batch_size=9, batches_per_epoch=limit, **options)
        data.set_epoch(epoch)
        return stateful(data, workers, persistent_workers=workers > 0)

    loader = fresh(3)
    saved, whole = [loader.state_dict()], []
    for batch in loader:
        whole.append(batch)
        saved.append(loader.state_dict())
    finished, following = loader.state_dict(), list(fresh(4))
    assert whole != following

    for step in (0, 5, len(whole)):
        resumed = fresh(4)
        resumed.load_state_dict(saved[step])
        assert (list(resumed), list(resumed)) == (whole[step:], following)
        resumed = fresh(4, state=states(saved[step]))
        assert (list(resumed), list(resumed)) == (whole[step:], following)

    resumed = fresh(4)
    resumed.load_state_dict(finished)
    assert list(resumed) == following
    assert list(fresh(4, state=states(finished))) == []


def test_both_ways_of_resuming_follow_each_other(dataset):
    [whole], _ = run(dataset, 1, 3, loader_batch=4)
    [first], saved = run(dataset, 1, 3, 4, loader_batch=4)
    loader = stateful(dataset(state=saved), 3, batch_size=4)
    second = list(islice(loader, 4))
    again = stateful(dataset(state=saved), 3, batch_size=4)
    again.load_state_dict(loader.state_dict())
    third = list(islice(again, 5))
    [rest], _ = run(dataset, 1, 3, loader_batch=4, state=states(again.state_dict()))
    assert first + second + third + rest == whole
    assert list(again) == whole


@BOTH
def test_it_resumes_at_any_number_of_ranks_and_workers(dataset, records):
    seen, saved = [], None
    layouts = [(2, 2, 3), (3, 0, 5), (1, 3, 0), (1, 2, 7), (2, 1, 9), (3, 2, None)]
    for number, (size, workers, steps) in enumerate(layouts):
        options = {"batch_size": 4, "epochs": 2, "state": saved}
        given, saved = run(dataset, size, workers, steps, epoch=5 + number, **options)
        seen += flat(flat(given))
    assert Counter(seen) == Counter(records * 2)


@pytest.mark.parametrize(
    ("dataset", "even", "ours", "theirs", "after"),
    [
        ("shards", "drop", 4, None, (4, 0)),
        ("shards", "pad", None, 4, (3, 2)),
        ("mix", "pad", 4, None, (4, 0)),
    ],
    indirect=["dataset"],
)
def test_even_holds_after_resuming(dataset, records, even, ours, theirs, after):
    options = {"even": even, "batch_size": ours, "loader_batch": theirs}
    before, saved = run(dataset, 2, 2, 3, **options)
    given, _ = run(dataset, *after, state=saved, **options)
    assert len({tuple(map(len, batches)) for batches in given}) == 1
    seen = flat(flat(before + given))
    assert len(set(seen)) == (len(seen) if even == "drop" else len(records))
    assert abs(len(seen) - len(records)) <= 2 * (3 + 5)


@pytest.mark.parametrize("after", [(4, 0), (3, 0)])
def test_an_even_mix_that_ends_with_its_first_holds_too(tmp_path, records, after):
    def mix(**options):
        parts = [ShardDataset(tmp_path / name, shuffle=True) for name in "ab"]
        return MixDataset(parts, [1, 1], even="drop", batch_size=2, **options)

    before, saved = run(mix, 2, 2, 5)
    given, _ = run(mix, *after, state=saved)
    assert len({tuple(map(len, batches)) for batches in given}) == 1
    seen = flat(flat(before + given))
    assert 40 < len(set(seen)) == len(seen)


def test_batches_per_epoch_goes_on_counting_at_another_size(dataset):
    options = {"batch_size": 1, "batches_per_epoch": 11}
    seen, saved = [], None
    for size, workers, steps, count in [(2, 2, 3, 3), (1, 3, 2, 2), (1, 3, 2, 2), (3, 0, None, 4)]:
        given, saved = run(dataset, size, workers, steps, state=saved, **options)
        assert list(map(len, given)) == [count] * size
        seen += flat(flat(given))
    assert len(set(seen)) == len(seen)
    assert run(dataset, 1, 2, state=saved, **options)[0] == [[]]


def test_states_gathered_by_rank_or_given_to_a_plain_reader(tmp_path, records):
    given, saved = run(partial(ShardDataset, tmp_path), 2, 2, 9)
    rest = list(ShardDataset(tmp_path, state=[saved[2:], saved[:2]]))
    assert sorted(flat(given) + rest) == sorted(records)
    with aioshard.sync.open(tmp_path, state=saved) as reader:
        assert list(islice(reader, 10)) == rest[:10]
        again = ShardDataset(tmp_path, state=reader.state_dict())
    assert sorted(load(again, 2)) == sorted(rest[10:])


def test_a_state_serves_one_pass_whoever_makes_it(dataset, records):
    [first], saved = run(dataset, 1, 0, 30)
    for workers in ((2, 0, 3), (0, 2, 0)):
        resumed = dataset(state=saved)
        counts = [len(list(load(resumed, each))) for each in workers]
        assert counts == [len(records) - len(first), len(records), len(records)]


def test_ranks_that_were_handed_one_data_set_each_get_its_state(dataset, records):
    [first], saved = run(dataset, 1, 0, 30)
    resumed, fork = dataset(state=saved), multiprocessing.get_context("fork")
    counts = fork.SimpleQueue()
    for _ in range(2):
        rank = fork.Process(target=lambda: counts.put(len(list(load(resumed, 2)))))
        rank.start()
        rank.join()
        assert rank.exitcode == 0
        assert counts.get() == len(records) - len(first)


def test_a_spawned_worker_takes_the_state_once(tmp_path, records):
    [first], saved = run(partial(ShardDataset, tmp_path), 1, 0, 30)
    resumed = ShardDataset(tmp_path, state=saved)
    assert sorted(first + list(stateful(resumed, 1, start="spawn"))) == sorted(records)
    assert list(resumed) == records


class Shouted(ShardDataset):
    def __iter__(self):
        for record in super().__iter__():
            yield record.upper()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_subclass_with_its_own_iteration_resumes(tmp_path, records, workers):
    loader = stateful(Shouted(tmp_path), workers, persistent_workers=workers > 0)
    resumed = stateful(Shouted(tmp_path), workers)
    list(loader)
    first = list(islice(loader, 1))
    resumed.load_state_dict(loader.state_dict())
    assert sorted(first + list(resumed)) == sorted(map(str.upper, records))


@BOTH
def test_the_data_set_has_a_state_only_where_it_was_read(dataset):
    data, resumed = dataset(), dataset()
    whole, first = list(data), list(islice(data, 9))
    resumed.load_state_dict(data.state_dict())
    assert first + list(resumed) == whole
    list(load(data, 1))
    with pytest.raises(RuntimeError, match="StatefulDataLoader"):
        data.state_dict()


@BOTH
def test_another_pass_does_not_change_a_loaders_checkpoint(dataset):
    data = dataset()
    whole, loader = list(data), stateful(data)
    first = list(islice(loader, 30))
    assert list(data) == whole  # As an evaluation does, just before the checkpoint.
    saved = loader.state_dict()
    assert first + list(dataset(state=states(saved))) == whole
    resumed = stateful(dataset())
    resumed.load_state_dict(saved)
    first += islice(resumed, 30)
    assert first + list(dataset(state=states(resumed.state_dict()))) == whole


def test_a_state_that_persistent_workers_would_miss_is_refused(dataset, records):
    data = dataset()
    loader = stateful(data, 2, persistent_workers=True)
    first = list(islice(loader, 30))
    data.load_state_dict(states(loader.state_dict()))
    with pytest.raises(RuntimeError, match="new loader"):
        list(loader)
    loader._iterator._shutdown_workers()
    again = stateful(data, 2, persistent_workers=True)
    assert sorted(first + list(again)) == sorted(again) == sorted(records)


def test_wrong_states_are_refused(tmp_path, records):
    shards = partial(ShardDataset, tmp_path)
    _, saved = run(shards, 2, 2, 1)
    for state, options, words in [
        (saved[:2], {}, "rank 2 is missing"),
        (saved + saved[:1], {}, "rank 0 is repeated"),
        (saved, {"shuffle": True}, "shuffle was False"),
    ]:
        with pytest.raises(aioshard.StateError, match=words):
            list(shards(state=state, **options))
    with pytest.raises(aioshard.StateError, match="rank 1 is missing"):
        drain(load(shards(state=saved[0]), 2))
    with pytest.raises(aioshard.StateError, match="this is a mix"):
        MixDataset([shards()], [1], state=saved)

    other = stateful([1, 2])
    for state in ({}, other.state_dict(), saved[0]):
        with pytest.raises(aioshard.StateError, match="not the state of a StatefulDataLoader"):
            states(state)
    with pytest.raises(TypeError, match="state_dict"):
        states(other)

    seldom = stateful(shards(), 1, snapshot_every_n_steps=4)
    list(islice(seldom, 6))
    between = seldom.state_dict()
    del seldom
    with pytest.raises(aioshard.StateError, match="2 batches since"):
        states(between)
