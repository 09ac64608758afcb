import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmunkad.models import objectness
from mmunkad.models.pseudo_labels import pseudo_labels


def strips(*spans):
    """Boxes of height 1, so that an IoU is a ratio of lengths."""
    return torch.tensor([[left, 0.0, right, 1.0] for left, right in spans]).view(-1, 4)


def test_tau_obj_by_hand():
    annotated = strips((0, 100), (200, 300), (900, 1000))
    # IoU 1 and 0.8 with the first box, then exactly 0.7; 0.4 and 0.2 with the second; none touches the third.
    proposals = strips((500, 600), (0, 100), (0, 80), (0, 70), (200, 240), (200, 220))
    logits = torch.tensor([50.0, 6, 2, 40, 1, 30])
    chosen = objectness.foreground(proposals, annotated)
    assert chosen.tolist() == [False, True, True, False, True, False]
    sigma = math.sqrt((9 + 1 + 4) / 3)
    assert objectness.threshold(objectness.moments(logits[chosen]), 1) == pytest.approx((3, sigma, 3 + sigma))
    assert objectness.threshold(objectness.moments(logits[chosen]), -2)[2] == pytest.approx(3 - 2 * sigma)


@given(st.lists(st.lists(st.floats(-20, 20, width=32), max_size=8), min_size=1).filter(any))
def test_tau_obj_does_not_depend_on_how_the_logits_are_split(images):
    total = sum(objectness.moments(torch.tensor(logits)) for logits in images)
    together = np.concatenate(images)
    assert objectness.threshold(total, 1)[2] == pytest.approx(together.mean() + together.std(), abs=1e-5)


def test_pseudo_labels_by_hand():
    rows = [
        ((0, 31), 9),  # IoU 0.31 with the annotated box
        ((70, 100), 3),  # IoU exactly 0.3: a label
        ((200, 300), 5),  # a label
        ((210, 300), 4),  # merged into the one before
        ((400, 500), 2),  # not above the threshold
    ]
    proposals, logits = strips(*(span for span, _ in rows)), torch.tensor([float(logit) for _, logit in rows])
    assert pseudo_labels(proposals, logits, strips((0, 100)), tau_obj=2).tolist() == [2, 1]


def test_no_boxes_and_no_proposals():
    some, none, logits = strips((0, 10)), strips(), torch.ones(1)
    assert objectness.foreground(some, none).tolist() == [False]
    assert objectness.foreground(none, some).tolist() == []
    assert pseudo_labels(some, logits, none, 0).tolist() == [0]
    assert pseudo_labels(none, logits[:0], some, 0).tolist() == []
