"""Sorting boxes by appearance. A box's embedding is a unit vector, and the cosine of two is their similarity."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

CLUSTERED = 4000  # embeddings that are clustered outright; the rest join the nearest group, so time grows linearly
CHUNK = 4096


def group_by_appearance(embeddings: np.ndarray, similarity: float = 0.45, smallest: int = 3) -> np.ndarray:
    """Each embedding's group, numbered from 0 by falling size, or -1. `embeddings` (n, C) come best first.

    Two groups merge while the mean similarity between their members is above `similarity`.
    """
    groups = np.full(len(embeddings), -1)
    if len(embeddings) < max(smallest, 2):
        return groups
    seeds = embeddings[:CLUSTERED].astype(np.float64)
    distances = (1 - seeds @ seeds.T)[np.triu_indices(len(seeds), 1)].clip(min=0)
    clusters = fcluster(linkage(distances, "average"), 1 - similarity, "distance")
    large = np.flatnonzero(np.bincount(clusters) >= smallest)
    if not len(large):
        return groups
    means = np.stack([seeds[clusters == cluster].mean(0) for cluster in large])
    groups[: len(seeds)] = np.where(np.isin(clusters, large), np.searchsorted(large, clusters), -1)
    for start in range(len(seeds), len(embeddings), CHUNK):
        cosines = embeddings[start : start + CHUNK] @ means.T
        groups[start : start + CHUNK] = np.where(cosines.max(1) > similarity, cosines.argmax(1), -1)
    ranks = np.argsort(np.argsort(-np.bincount(groups[groups >= 0]), kind="stable"))
    return np.where(groups >= 0, ranks[groups], -1)


def smaller_half(embeddings: np.ndarray) -> np.ndarray:
    """A mask of the smaller of the two most unlike parts of at least two `embeddings`, by 2-means."""
    centred = embeddings - embeddings.mean(0)
    side = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] > 0
    for _ in range(10):
        if side.all() or not side.any():  # they are all the same
            return np.arange(len(side)) >= (len(side) + 1) // 2
        one, other = centred[side].mean(0), centred[~side].mean(0)
        side = (centred - (one + other) / 2) @ (one - other) > 0
    return side if 2 * side.sum() <= len(side) else ~side


def likeness(embeddings: np.ndarray, examples: np.ndarray, skip: int = 0, neighbours: int = 3) -> np.ndarray:
    """The mean similarity of each embedding to its nearest `examples`, past the `skip` very nearest."""
    parts = (embeddings[start : start + CHUNK] @ examples.T for start in range(0, len(embeddings), CHUNK))
    return np.concatenate([np.empty(0), *(-np.sort(-part)[:, skip : skip + neighbours].mean(1) for part in parts)])


def nearest_class(embeddings: np.ndarray, examples: dict[int, np.ndarray]) -> np.ndarray:
    """The class that each embedding is as like as most of the class's own `examples` are like each other, or -1."""
    labels, best = np.full(len(embeddings), -1), np.full(len(embeddings), -1.0)
    for label, own in examples.items():
        if len(own) > 1:
            values = likeness(embeddings, own)
            better = (values >= np.quantile(likeness(own, own, skip=1), 0.25)) & (values > best)
            labels[better], best[better] = label, values[better]
    return labels
