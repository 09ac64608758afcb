"""Sharing a pass over images among the processes."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from mmengine.dist import all_gather_object, get_dist_info, is_main_process
from tqdm import tqdm

T = TypeVar("T")


def own_share(items: Sequence[T]) -> Sequence[T]:
    rank, processes = get_dist_info()
    return items[rank::processes]


def gathered(own: list[T]) -> list[T]:
    """From one result for each item of `own_share`, the results for all items, in order, in every process."""
    shares = all_gather_object(own)
    return [shares[index % len(shares)][index // len(shares)] for index in range(sum(map(len, shares)))]


def progress_bar(items: Iterable[T], title: str, total: int) -> Iterable[T]:
    """Shown by the first process alone."""
    pause = 0.2 if sys.stderr.isatty() else 20
    return tqdm(items, title, total, unit="image", disable=not is_main_process(), mininterval=pause, maxinterval=60)
