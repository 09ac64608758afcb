"""UNKAD+'s RPN, whose objectness says how well a box fits."""

from collections.abc import Sequence
from typing import Any

from mmdet.registry import MODELS
from mmdet.structures import SampleList
from torch import Tensor
from torch.nn import functional as F

from mmunkad.models.frozen.rpn_head import TowerRPNHead


def off_peak_penalty(logits: Tensor, weight: float) -> Tensor:
    """Lower each score in maps (B, C, H, W) by `weight` times its gap to the best score next to it.

    The many points of one large object then do not crowd small objects out of the proposals.
    """
    return logits - weight * (F.max_pool2d(logits, 3, 1, 1) - logits)


@MODELS.register_module()
class PlusRPNHead(TowerRPNHead):
    """`loss_localisation` takes the place of the stock assigner, sampler and losses; None keeps those."""

    TEST_SETTINGS = (*TowerRPNHead.TEST_SETTINGS, "off_peak")

    def __init__(self, loss_localisation: dict | None = None, **rpn: Any) -> None:
        super().__init__(**rpn)
        self.loss_localisation = loss_localisation and MODELS.build(loss_localisation)

    def loss(self, x: Sequence[Tensor], batch_data_samples: SampleList) -> dict[str, Any]:
        if not self.loss_localisation:
            return super().loss(x, batch_data_samples)
        logits, deltas = (maps.permute(0, 2, 3, 1).flatten(1) for maps in self.forward_single(x[0]))
        size = [side * self.upsample for side in x[0].shape[2:]]
        priors = self.prior_generator.grid_priors([size], device=logits.device)[0].view(-1, self.num_base_priors, 4)
        boxes = [sample.gt_instances.bboxes for sample in batch_data_samples]
        return self.loss_localisation(logits, deltas.unflatten(1, (-1, 4)), priors, self.bbox_coder, boxes)

    def objectness(self, logits: Tensor) -> Tensor:
        return off_peak_penalty(logits, self.test_cfg.off_peak) if self.test_cfg.get("off_peak") else logits
