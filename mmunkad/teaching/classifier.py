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
UNLIKE = 0.5  # the first fit takes the unlabelled rows whose cosine to every drawn box is below this
SUSPECT = 0.3  # the second fit leaves out those to which the first gives this much of a taught class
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


def _nearest_training_boxes(memory: Tensor, drawn: Rows, taught: Tensor) -> Rows:
    """From the class memory (K, places, C). They keep a taught class from taking the trained classes' objects."""
    labels, memory = torch.arange(len(memory)).repeat_interleave(memory.shape[1]), memory.flatten(0, 1).float().cpu()
    labels, memory = labels[memory.any(1)], memory[memory.any(1)]
    count = min(max(MOST_FROM_MEMORY // len(taught), 1), FROM_MEMORY, len(memory))
    nearness = ((memory @ drawn.embeddings[drawn.labels == label].T).amax(1) for label in taught)
    chosen = torch.cat([own.topk(count).indices for own in nearness]).unique()
    return Rows(memory[chosen], labels[chosen], torch.zeros(len(chosen), dtype=torch.bool), torch.full_like(chosen, -1))


def fit_classifier(rows: Rows, memory: Tensor | None) -> Fit:
    """An unlabelled row is learnt as none of the taught classes, unless it looks like an object that got no box."""
    drawn = rows.where(rows.drawn)
    taught = drawn.labels.unique()
    if memory is not None:
        rows = Rows.joined([rows, _nearest_training_boxes(memory, drawn, taught)])
    labelled = rows.labels != NO_CLASS
    first = Fit(rows.where(labelled | ((rows.embeddings @ drawn.embeddings.T).amax(1) < UNLIKE)), taught)
    return Fit(rows.where(labelled | (first.scores(rows.embeddings).amax(1) < SUSPECT)), taught)
