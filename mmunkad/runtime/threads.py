"""Working on the next items while the last one's result is used."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_order(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[Callable[[], R]]:
    """For each item, a function that gives its result or raises its error. At most `threads` items are taken ahead."""
    if threads == 1:
        yield from (partial(work, item) for item in items)
        return
    pool, waiting = ThreadPoolExecutor(threads), deque[Future[R]]()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > threads:
                yield waiting.popleft().result
        yield from (future.result for future in waiting)
    finally:
        pool.shutdown(cancel_futures=True)
