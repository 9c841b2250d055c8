"""A worker's state: its reader's, with a note under the key `loader`, which readers pass over."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from aioshard.errors import StateError
from aioshard.plan.state import Saved, State, UnevenStates, in_rank_order, seal, unseal
from aioshard.reading.options import check_state
from aioshard.torch.seats import Seat


class Note(NamedTuple):
    """The defaults describe a state that came from a plain reader."""

    workers: int = 1
    turn: int = 0
    """Which of a new loader's workers goes on from here, so that batches keep their order."""
    given: int = 0
    """How many items this worker has given in its pass."""


def _note(state: Mapping[str, Any]) -> Note:
    return Note(**state.get("loader", {}))


def noted(state: Mapping[str, Any], note: Note) -> State:
    fields = {name: value for name, value in state.items() if name != "check"}
    return seal(state["kind"], fields | {"loader": note._asdict()})


def states(loader_state: Mapping[str, Any]) -> list[State]:
    """The state of each of this rank's workers, from a `StatefulDataLoader`'s `state_dict()`.

    Gather the lists of all ranks and pass them as `state=`, at any number of ranks and workers.
    """
    if not isinstance(loader_state, Mapping):
        raise TypeError(
            f"states needs what a loader's state_dict() gave, not {type(loader_state).__name__}"
        )
    if behind := loader_state.get("_steps_since_snapshot"):
        raise StateError(
            f"the loader has given {behind} batches since its last snapshot, and they would come "
            "again; leave snapshot_every_n_steps at 1, or save at a multiple of it"
        )
    snapshot = loader_state.get("_snapshot", {})
    workers = snapshot.get("_worker_snapshots", {"worker_0": loader_state})
    first = snapshot.get("_last_yielded_worker_id", -1) + 1
    found = []
    for worker in range(len(workers)):
        state = _ours_in(workers[f"worker_{worker}"])
        [state] = unseal(state["kind"], state)
        found.append(noted(state, _note(state)._replace(turn=(worker - first) % len(workers))))
    return found


def _ours_in(worker: Mapping[str, Any]) -> Mapping[str, Any]:
    """The iterator's comes first: the data set's is of its latest pass, which may be another."""
    of_iterator = (worker.get("fetcher_state") or {}).get("dataset_iter_state")
    for state in of_iterator, worker.get("dataset_state"):
        if isinstance(state, Mapping) and {"kind", "loader"} <= state.keys():
            return state
    raise StateError(
        "this is not the state of a StatefulDataLoader over a ShardDataset or a "
        "MixDataset; pass what the loader's state_dict() gave, unchanged"
    )


def checked(kind: str, saved: Any) -> Saved:
    """A copy of one state, or of all ranks' states, which may come as a list for each rank."""
    check_state(saved)
    if isinstance(saved, Mapping):
        return seal(kind, unseal(kind, saved)[0])
    return [seal(kind, state) for state in unseal(kind, list(_flattened(saved)))]


def _flattened(saved: Any) -> Iterator[Any]:
    for each in saved:
        yield from each if isinstance(each, list | tuple) else [each]


class Start(NamedTuple):
    """Where a worker's pass begins. The seat's `worker` is whose share it reads."""

    seat: Seat
    saved: Saved | None = None
    given: int = 0


def start_from(saved: Saved, seat: Seat) -> Start:
    plan_size = seat.ranks * seat.workers
    if isinstance(saved, Mapping):
        if saved["world_size"] > 1:  # The reader refuses it if it is another rank's.
            seat = seat._replace(worker=saved["rank"] % seat.workers)
            return Start(seat, saved, _note(saved).given)
        saved = [saved]
    in_rank_order([{"run": None, **state} for state in saved])  # A mix's readers know its run.
    everyone = sorted(saved, key=lambda state: state["rank"])
    notes = [_note(state) for state in everyone]
    if len({note.workers for note in notes}) > 1:
        raise StateError("the states are from different runs; give those of one checkpoint")
    workers = notes[0].workers
    by_rank = [notes[low : low + workers] for low in range(0, len(notes), workers)]
    if (len(notes), workers) == (plan_size, seat.workers):
        own = by_rank[seat.rank]
        worker = sorted(range(workers), key=lambda each: own[each].turn)[seat.worker]
        return Start(seat._replace(worker=worker), everyone, own[worker].given)
    steps = max(sum(note.given for note in rank) for rank in by_rank)
    # The workers of a rank are not equally far on, so they cannot simply become other ranks'.
    return Start(seat, UnevenStates(everyone) if seat.ranks > 1 else everyone, seat.share(steps))
