import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from mmunkad.models.plus.taught import SHARPNESS, as_probabilities
from mmunkad.teaching import samples
from mmunkad.teaching.classifier import RIDGE, Fit, fit_classifier
from mmunkad.teaching.samples import NO_CLASS, Rows, Scene, by_turns
from mmunkad.teaching.tuning import about_the_objects


def rows_near(axes, labels, noise=0.05, seed=0):
    """Each row is its own image, lies near one axis, and is drawn if it has a class."""
    vectors = torch.eye(8)[axes] + noise * torch.randn(len(axes), 8, generator=torch.Generator().manual_seed(seed))
    labels = torch.tensor(labels)
    return Rows(normalize(vectors), labels, labels != NO_CLASS, torch.arange(len(axes)))


@given(st.lists(st.tuples(st.integers(NO_CLASS, 2), st.integers(0, 3)), min_size=1, max_size=30), st.integers(0, 3))
def test_leaving_an_image_out_equals_a_fit_without_it(pairs, image):
    labels, images = zip(*pairs, strict=True)
    rows = rows_near([label % 8 for label in labels], labels, noise=0.5)._replace(images=torch.tensor(images))
    others, tried = rows.where(rows.images != image), rows.embeddings.numpy()

    def gaussian(a, b):
        return np.exp(-SHARPNESS / 2 * ((a[:, None] - b) ** 2).sum(2))

    x, y = others.embeddings.numpy(), others.labels.numpy()[:, None] == np.arange(3)
    wanted = gaussian(tried, x) @ np.linalg.solve(gaussian(x, x) + RIDGE * np.eye(len(x)), y)
    assert Fit(rows, torch.arange(3)).scores(rows.embeddings, image).numpy() == pytest.approx(wanted, abs=1e-3)


def test_objects_with_no_box_are_not_learnt_as_background_and_trained_classes_are_kept_apart():
    rows = rows_near([0] * 3 + [0] * 30 + [1] * 30, [5] * 3 + [NO_CLASS] * 60)
    look_alike = normalize(torch.eye(8)[0] + 0.8 * torch.eye(8)[2], dim=0)
    tried = torch.stack([*torch.eye(8)[:2], look_alike])

    def probabilities(memory):
        fit = fit_classifier(rows, memory)
        return as_probabilities(fit.scores(tried) / fit.usual_scores)[:, 0].tolist()

    assert probabilities(look_alike.expand(1, 20, 8)) == pytest.approx([1, 0, 0], abs=0.05)
    assert probabilities(None)[2] > 0.3


def test_probabilities_by_hand():
    likeness = torch.tensor([[1, 0.15], [0.575, -1], [1.85, 1]])
    torch.testing.assert_close(as_probabilities(likeness), torch.tensor([[1, 0], [0.25, 0], [0.8, 0.2]]))


def test_thinning_keeps_each_classes_drawn_boxes_first(monkeypatch):
    monkeypatch.setattr(samples, "MOST_LABELLED", 90)
    monkeypatch.setattr(samples, "MOST_UNLABELLED", 7)
    rows = rows_near([0] * 302, [0] * 200 + [1] * 2 + [NO_CLASS] * 100)
    kept = rows._replace(drawn=(torch.arange(302) % 10 == 0) & rows.drawn).thinned()
    assert (kept.labels + 1).bincount().tolist() == [7, 30, 2] and kept.drawn.sum() == 21


def test_a_rare_class_gets_its_images():
    labels = [np.array([0])] * 50 + [np.array([1, 1])] * 2
    assert by_turns(labels, 40, 6)[-2:] == [50, 51] and len(by_turns(labels, 3, 100)) == 5


def test_a_scene_keeps_each_channel_to_a_part_in_250():
    maps = torch.randn(4, 5, 6) * torch.tensor([0, 1, 10, 100])[:, None, None]
    error = (Scene.of(maps, None, None, None).maps()[0] - maps).abs().amax((1, 2))
    assert (error <= maps.abs().amax((1, 2)) / 250).all()


def test_a_neighbour_is_no_negative_for_the_locator():
    proposals = torch.tensor([[0, 0, 4, 4], [0, 0, 30, 20], [8, 0, 18, 10], [50, 0, 60, 9.0]])
    assert torch.equal(
        about_the_objects(proposals, torch.tensor([[0, 0, 10, 10.0]])), proposals[:2]
    )  # a part, and a box around it
