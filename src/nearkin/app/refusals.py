"""Judge over all the blocks of a table whether the user's filters leave any case a training row."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

_Answer = TypeVar("_Answer")


def unless_all_refused(blocks: Iterable[tuple[_Answer, list[ValueError]]]) -> Iterator[_Answer]:
    """Yield each block's answer, given with its errors from `collecting_refusals`.

    If every block has an error, the last one's is raised in place of its answer. So a table of one
    block gives no output before the error, and at most one block is held back.
    """
    remaining = iter(blocks)
    current = next(remaining, None)
    while current is not None:
        answer, refusals = current
        if not refusals:
            yield answer
            yield from (answer for answer, _ in remaining)
            return
        if (current := next(remaining, None)) is None:
            raise refusals[0]
        yield answer
