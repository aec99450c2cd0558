"""Progress bars for long work."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """The items, with a bar once they have taken two seconds. TQDM_DISABLE=1 hides it."""
    return tqdm(items, description, total, leave=False, delay=2)


def batches(count: int, size: int, description: str) -> Iterator[tuple[int, int]]:
    """Split a compiled loop into ranges (first, last), between which Ctrl-C is heard."""
    starts = range(0, count, size)
    # A bar takes longer to set up than a small job takes to run.
    for first in starts if count <= size else progress(starts, description):
        yield first, min(first + size, count)


def run_to_end(
    loop: Callable[[int, int], tuple[int, int]], count: int, size: int, description: str
) -> tuple[int, int]:
    """Run ``loop(first, last)`` over batches, and again wherever it pauses short of ``last``.

    Like the loop, this returns the position reached, and a failure or 0.
    """
    for reached, last in batches(count, size, description):
        while reached < last:
            reached, failure = loop(reached, last)
            if failure:
                return reached, failure
    return count, 0
