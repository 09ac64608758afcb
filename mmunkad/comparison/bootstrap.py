"""Bootstrap intervals over images. A figure is (1 + RESAMPLES,): its value, then its value in each resample."""

from typing import NamedTuple

import numpy as np

from mmunkad.evaluation.truth import Truth

RESAMPLES = 1000
SEED = 0


class Estimate(NamedTuple):
    """A value and its 95% percentile interval; None where it is not defined."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, figure: np.ndarray) -> "Estimate":
        if np.isnan(figure[0]):
            return cls()
        return cls(figure[0].item(), *np.nanpercentile(figure, [2.5, 97.5]).tolist())


def resample(truth: Truth, among: np.ndarray | None = None) -> np.ndarray:
    """Weights (see `curves`) for all images, or for the indices `among`.

    Closed, wild and mixed images are drawn apart, so that every resample has the set's wilderness ratio.
    """
    images = np.arange(len(truth.closed)) if among is None else among
    images = images[np.argsort(truth.name_rank[images])]
    weights, random = np.zeros((len(truth.closed), 1 + RESAMPLES), np.float32), np.random.default_rng(SEED)
    weights[images, 0] = 1
    for kind in (truth.closed, truth.wild, ~truth.closed & ~truth.wild):
        group = images[kind[images]]
        if size := len(group):
            weights[group, 1:] = random.multinomial(size, np.full(size, 1 / size), RESAMPLES).T
    return weights
