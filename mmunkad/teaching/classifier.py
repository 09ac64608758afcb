"""Fitting the `ExampleClassifier`, by kernel ridge regression.

Shapes: n rows, C channels, T taught classes.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from mmunkad.models.plus.taught import kernel
from mmunkad.teaching.samples import NO_CLASS, Rows

RIDGE = 0.25
FROM_MEMORY, MOST_FROM_MEMORY = 150, 1000  # the training boxes nearest to each taught class, and to all
ROUNDS, MISTAKEN = 2, 0.05  # of adding as many again, and the score from which one is added
UNLIKE = 0.5  # the early fits take the unlabelled rows whose cosine to every drawn box is below this
SUSPECT = 0.3  # the last fit leaves out those to which the one before gives this much of a taught class
USUAL_SCORE, LEAST_USUAL = 0.45, 0.3  # of a new object of a class: the guess before any is tried, and its lowest value


@dataclass(frozen=True)
class Fit:
    rows: Rows
    taught: Tensor  # (T,) labels

    @cached_property
    def _inverse(self) -> Tensor:
        matrix = kernel(self.rows.embeddings, self.rows.embeddings) + RIDGE * torch.eye(len(self.rows.labels))
        return torch.cholesky_inverse(torch.linalg.cholesky(matrix))

    @cached_property
    def weights(self) -> Tensor:
        """(n, T)"""
        return self._inverse @ (self.rows.labels[:, None] == self.taught).float()

    def scores(self, embeddings: Tensor, without_image: int | None = None) -> Tensor:
        """(..., T). `without_image` gives exactly what a fit without that image's rows would."""
        weights = self.weights
        if without_image is not None:
            own = (self.rows.images == without_image).nonzero()[:, 0]
            columns = self._inverse[:, own]
            weights = weights - columns @ torch.linalg.solve(columns[own], weights[own])
        return kernel(embeddings, self.rows.embeddings) @ weights

    @cached_property
    def usual_scores(self) -> Tensor:
        """(T,): what a class's object scores if its image is left out of the fit. It grows with the examples."""
        drawn, usual = self.rows.where(self.rows.drawn), torch.full((len(self.taught),), USUAL_SCORE)
        scores = torch.zeros(len(drawn.labels), len(self.taught))
        for image in drawn.images.unique().tolist():
            scores[drawn.images == image] = self.scores(drawn.embeddings[drawn.images == image], image)
        for column, label in enumerate(self.taught):
            tried = len(drawn.images[drawn.labels == label].unique()) - 1
            usual[column] += (scores[drawn.labels == label, column].median() - USUAL_SCORE) * tried / (tried + 1)
        return usual.clamp(min=LEAST_USUAL)


def _training_boxes(memory: Tensor) -> Rows:
    """From the class memory (K, places, C). They keep a taught class from taking the trained classes' objects."""
    labels, memory = torch.arange(len(memory)).repeat_interleave(memory.shape[1]), memory.flatten(0, 1).float().cpu()
    return Rows(memory, labels, torch.zeros_like(labels).bool(), torch.full_like(labels, -1)).where(memory.any(1))


def _best_for_each(scores: Tensor, least: float) -> Tensor:
    """A mask of the rows that are among the best in any column of `scores` (n, T), and above `least` there."""
    best = scores.topk(min(max(MOST_FROM_MEMORY // scores.shape[1], 1), FROM_MEMORY, len(scores)), 0)
    return torch.zeros(len(scores), dtype=torch.bool).index_fill(0, best.indices[best.values > least], True)


def fit_classifier(rows: Rows, memory: Tensor | None) -> Fit:
    """An unlabelled row is learnt as none of the taught classes, unless it looks like an object that got no box."""
    drawn, unlabelled = rows.where(rows.drawn), rows.where(rows.labels == NO_CLASS)
    taught, labelled = drawn.labels.unique(), rows.where(rows.labels != NO_CLASS)
    unlike = unlabelled.where((unlabelled.embeddings @ drawn.embeddings.T).amax(1) < UNLIKE)
    if memory is not None:
        old = _training_boxes(memory)
        nearness = torch.stack(
            [(old.embeddings @ drawn.embeddings[drawn.labels == own].T).amax(1) for own in taught], 1
        )
        chosen = _best_for_each(nearness, -1)
        for _ in range(ROUNDS):  # add the training boxes that the fit so far takes for a taught class
            scores = Fit(Rows.joined([labelled, old.where(chosen), unlike]), taught).scores(old.embeddings)
            chosen |= _best_for_each(scores * (~chosen[:, None] & (old.labels[:, None] != taught)), MISTAKEN)
        labelled = Rows.joined([labelled, old.where(chosen)])
    scores = Fit(Rows.joined([labelled, unlike]), taught).scores(unlabelled.embeddings)
    return Fit(Rows.joined([labelled, unlabelled.where(scores.amax(1) < SUSPECT)]), taught)
