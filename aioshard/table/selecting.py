"""Selects a table's rows by its line lists and classes."""

from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence

from aioshard.errors import SpecError
from aioshard.index.files import beside
from aioshard.index.selection import by_class, check_classes, parse_classes, parse_line_list
from aioshard.table.layout import Layout
from aioshard.table.options import TableSettings


def select(
    layout: Layout,
    settings: TableSettings,
    texts: dict[str | None, bytes | None],
    list_url: str | None,
) -> None:
    """Fill in the layout's selection. `texts` maps each sidecar's URL to its content, or `None`."""
    mains, firsts = layout.files[0], layout.firsts
    classes = [
        None
        if (text := texts[url := beside(o.shard.url, ".chunks")]) is None
        else parse_classes(text, url, o.count)
        for o in mains
    ]
    if settings.classes is not None:
        if None in classes and settings.needs_chunks:
            shard = mains[classes.index(None)].shard
            raise SpecError("classes needs a .chunks file beside this shard", url=shard.url)
        if settings.needs_classes and any(each is not None for each in classes):
            check_classes(settings.classes, [each for each in classes if each])
    listed: list[Sequence[int] | None] = [None] * len(mains)
    if list_url is not None:
        content = texts[list_url] or b""
        rows = parse_line_list(content, list_url, firsts[-1], one_shard=len(mains) == 1)
        shards = [bisect_right(firsts, row) - 1 for row in rows]
        if settings.classes is None:  # A named list keeps its order and its repeats.
            counts = Counter(shards)
            layout.selected, layout.shard_sizes = rows, [counts[n] for n in range(len(mains))]
            return
        by_shard: list[list[int]] = [[] for _ in mains]
        for row, number in zip(rows, shards, strict=True):
            by_shard[number].append(row - firsts[number])
        listed = list(by_shard)
    for number, offsets in enumerate(mains):
        if (text := texts.get(url := beside(offsets.shard.url, ".linelist"))) is not None:
            listed[number] = sorted(parse_line_list(text, url, offsets.count, one_shard=True))
    if all(each is None for each in (*listed, *classes)):
        layout.shard_sizes = [offsets.count for offsets in mains]
        return
    layout.selected = selected = array("Q")
    for offsets, first, lines, spans in zip(mains, firsts, listed, classes, strict=False):
        chosen = range(offsets.count) if lines is None else lines
        if spans is not None:
            chosen, boundaries = by_class(spans, settings.classes, lines)
            layout.class_boundaries = layout.class_boundaries or []
            layout.class_boundaries += [
                (a + len(selected), b + len(selected)) for a, b in boundaries
            ]
        selected.extend(map(first.__add__, chosen))
        layout.shard_sizes.append(len(chosen))
