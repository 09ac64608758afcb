"""A sampler that can start anywhere, so that resuming replays no data."""

import itertools
from collections.abc import Iterator, Sized

import numpy as np
from mmdet.registry import DATA_SAMPLERS
from mmengine.dist import get_dist_info, sync_random_seed
from torch.utils.data import Sampler

from mmunkad.cache.features import reading_ahead


@DATA_SAMPLERS.register_module()
class ResumableSampler(Sampler):
    """One endless stream of shuffled epochs, dealt out to the processes. `start` images of it are already done."""

    def __init__(self, dataset: Sized, seed: int | None = None, start: int = 0) -> None:
        self.size, self.seed, self.start = len(dataset), sync_random_seed() if seed is None else seed, start
        self.features = getattr(dataset, "features", None)

    def __iter__(self) -> Iterator[int]:
        first, done = divmod(self.start, self.size)
        epochs = (np.random.default_rng([self.seed, e]).permutation(self.size).tolist() for e in itertools.count(first))
        rank, processes = get_dist_info()
        own = itertools.islice(itertools.chain.from_iterable(epochs), done + rank, None, processes)
        return reading_ahead(own, self.features)

    def __len__(self) -> int:
        return self.size
