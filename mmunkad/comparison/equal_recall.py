"""Wrong names on wild images at a given recall of known objects, so that a rule gains nothing by detecting less."""

import numpy as np

from mmunkad.evaluation.curves import running_totals
from mmunkad.evaluation.matching import Matching


class KnownRanking:
    """The correct known-labelled detections and those on wild images, of all classes, by falling score."""

    def __init__(self, matching: Matching):
        found = matching.detections
        rows = np.flatnonzero(~matching.unknown & (matching.correct | matching.truth.wild[found.images]))
        rows = rows[np.lexsort((matching.truth.name_rank[found.images[rows]], -found.scores[rows]))]
        self.images, self.correct = found.images[rows], matching.correct[rows]

    def wild_detections(self, hits: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(B,) the detections on wild images that come before `hits` (B,) known objects are found; NaN if never."""
        found, wild = running_totals(self.images, self.correct, ~self.correct, weights)
        wild = np.pad(wild, ((0, 1), (0, 0)), constant_values=np.nan)
        return np.where(hits > 0, wild[(found < hits).sum(axis=0), np.arange(len(hits))], np.nan)
