"""Taking in a Faster R-CNN that stock MMDetection trained."""

from collections.abc import Sequence
from pathlib import Path

import torch

from mmunkad.checkpoints.model_file import load_weights
from mmunkad.checkpoints.pth import load_pth
from mmunkad.errors import UserError
from mmunkad.models.detector import OpenSetFasterRCNN

UNKNOWN_HANDICAP = 4.0  # the new logit starts this far below background's, so the model's answers hardly change
HEAD = "roi_head.bbox_head."


def load_stock(model: OpenSetFasterRCNN, path: Path, known: Sequence[str]) -> None:
    """Load its weights, with the classes put in the order of `known`, and an unknown class if `model` has one."""
    content = load_pth(path)
    weights = dict(content.get("state_dict", content))
    meta = content.get("meta", {})
    names = {key.lower(): value for key, value in meta.get("dataset_meta", meta).items()}.get("classes")
    if f"{HEAD}fc_cls.bias" not in weights or names is None:
        raise UserError(f"{path}: not a Faster R-CNN checkpoint with class names, as MMDetection's training writes")
    if sorted(names) != sorted(known):
        raise UserError(
            f"{path}: its classes and the data's known classes differ in {', '.join(sorted({*names} ^ {*known}))}; "
            "give the data that it was trained on, or name its classes with --known"
        )
    order, extra = [list(names).index(name) for name in known], int(model.roi_head.bbox_head.unknown_logit)
    for kind in ("weight", "bias"):
        weights[f"{HEAD}fc_cls.{kind}"] = weights[f"{HEAD}fc_cls.{kind}"][[*order, *[-1] * (1 + extra)]]
        boxes = weights[f"{HEAD}fc_reg.{kind}"].unflatten(0, (-1, 4))
        if len(boxes) == len(order) and not model.roi_head.bbox_head.reg_class_agnostic:
            weights[f"{HEAD}fc_reg.{kind}"] = torch.cat([boxes[order], torch.zeros_like(boxes[:extra])]).flatten(0, 1)
    if extra:
        weights[f"{HEAD}fc_cls.bias"][len(known)] -= UNKNOWN_HANDICAP
    load_weights(model, weights, path, fresh=("rpn_head.tau_obj",))
