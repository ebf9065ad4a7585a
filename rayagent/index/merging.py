"""Keeping segments few, and free of what was deleted.

The rows that are still needed are copied to a new segment, and only then are the old ones removed.
A row is left behind only if a later one is stored, so two mergers need no lock between them.
"""

import asyncio
from collections.abc import Collection, Mapping

from rayagent.index import segments
from rayagent.index.database import Contents, Database
from rayagent.index.reader import Index

_MOST_SMALL = 6
"""A reader that has fallen behind reads each of these."""
_MOST_MERGED = 256


def choose(contents: Mapping[str, Contents], to_purge: Collection[str]) -> list[str]:
    """The segments to rewrite as one, if any are worth it."""
    half = segments.MOST_ROWS // 2
    small = sorted(
        (key for key in contents if contents[key].needed < half), key=contents.__getitem__
    )
    wasteful = [key for key in small if contents[key].rows >= half]
    candidates = sorted(to_purge)
    if len(small) > _MOST_SMALL or wasteful:
        candidates += wasteful
        # The largest wait until the smaller ones together are as big, or every merge would
        # rewrite them.
        weight = 0
        for number, key in enumerate(small):
            if contents[key].rows > weight and len(small) - number < _MOST_SMALL // 2:
                break
            candidates.append(key)
            weight += contents[key].rows
    chosen, room = list[str](), segments.MOST_ROWS
    for key in list(dict.fromkeys(candidates))[:_MOST_MERGED]:
        if contents[key].needed <= room or not chosen:
            chosen.append(key)
            room -= contents[key].needed
    return chosen


async def merge(index: Index, only_to_purge: bool = False) -> None:
    """The index must have been refreshed."""
    while needed := await _next_merge(index, only_to_purge):
        read = await asyncio.gather(*map(index.read, needed))
        kept = [
            row
            for key, rows in zip(needed, read, strict=True)
            for row in rows or ()
            if (row.key, row.entry) in needed[key]
        ]
        # A segment that one merger finds gone was dealt with by another.
        if kept:
            new = segments.new_key(index.token(), replacing=needed)
            await index.store.put(new, await index.use(lambda _, rows: segments.encode(rows), kept))
            await index.use(Database.add_segment, new, kept)
        await asyncio.gather(*map(index.store.delete, needed))
        await index.use(Database.remove_segments, needed)


async def _next_merge(index: Index, only_to_purge: bool) -> dict[str, set[tuple[str, int]]]:
    to_purge, every = await index.use(lambda each: (sorted(each.to_purge), sorted(each.segments)))
    # A call for each, so that listings get their turn in between.
    contents = {
        key: await index.use(Database.contents, key)
        for key in (to_purge if only_to_purge else every)
    }
    return {key: await index.use(Database.needed_in, key) for key in choose(contents, to_purge)}
