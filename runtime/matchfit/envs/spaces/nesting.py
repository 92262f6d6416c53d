"""Traversal of nested Dict and Tuple spaces."""

from collections.abc import Iterator

from gymnasium import spaces

KeyPath = tuple[str | int, ...]  # The keys and indices that lead to a leaf.


def iterate_leaves(space: spaces.Space, path: KeyPath = ()) -> Iterator[tuple[KeyPath, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from iterate_leaves(child, (*path, key))
    else:
        yield path, space
