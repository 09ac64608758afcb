"""The RPN, which owns objectness and τ_obj."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch
from mmdet.models.dense_heads import RPNHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import nms

from mmunkad.models.precision import full_precision
from mmunkad.ops.winograd import convolve


def windows(maps: Tensor, images: Tensor, cells: Tensor, conv: nn.Conv2d | None = None, reach: int = 1) -> Tensor:
    """The zero-padded 3 x 3 windows (n, C, 3, 3) of maps (B, C, H, W) around flat `cells` (n,) of `images` (n,).

    With a 3 x 3 `conv`, those of `conv(maps)`. A larger `reach` gives wider windows.
    """
    _, channels, height, width = maps.shape
    around = torch.arange(-reach, reach + 1, device=maps.device)
    ys, xs = (cells // width)[:, None, None] + around[:, None], (cells % width)[:, None, None] + around
    inside = (ys >= 0) & (ys < height) & (xs >= 0) & (xs < width)
    if conv is not None:
        return F.conv2d(windows(maps, images, cells, reach=reach + 1), conv.weight, conv.bias) * inside[:, None]
    rows = ((images[:, None, None] * height + ys) * width + xs) * inside
    table = maps.permute(0, 2, 3, 1).reshape(-1, channels)
    return (F.embedding(rows, table) * inside[..., None]).permute(0, 3, 1, 2)


@MODELS.register_module()
class UnknownAwareRPNHead(RPNHead):
    """An `RPNHead` whose proposals carry their raw `logits`, and which stores τ_obj with its weights.

    Args:
        tower: layers to use in place of the stock 3 x 3 convolution.
        loss_localisation: a loss to use in place of the stock assigner, sampler and losses, on a single map.
        upsample: with a tower, each cell of the map predicts for this many points a side.
    """

    tau_obj: Tensor

    def __init__(
        self, tower: dict | None = None, loss_localisation: dict | None = None, upsample: int = 1, **rpn: Any
    ) -> None:
        self.tower_cfg, self.upsample = tower, upsample
        if tower is not None:  # the tower keeps PyTorch's initialisation
            rpn["init_cfg"] = dict(type="Normal", std=0.01, override=[dict(name="rpn_cls"), dict(name="rpn_reg")])
        super().__init__(**rpn)
        self.loss_localisation = loss_localisation and MODELS.build(loss_localisation)
        self.register_buffer("tau_obj", torch.tensor(math.nan))

    def _init_layers(self) -> None:
        super()._init_layers()
        if self.tower_cfg is not None:
            sizes = {"in_channels": self.in_channels, "out_channels": self.feat_channels}
            self.rpn_conv = MODELS.build(self.tower_cfg, default_args=sizes)
            outputs = self.num_base_priors * self.upsample**2
            self.rpn_cls = nn.Conv2d(self.feat_channels, outputs, 1)
            self.rpn_reg = nn.Conv2d(self.feat_channels, outputs * 4, 1)

    def forward_single(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.tower_cfg is None:
            x = (convolve(x, self.rpn_conv) if isinstance(self.rpn_conv, nn.Conv2d) else self.rpn_conv(x)).relu_()
            return self.rpn_cls(x).float(), self.rpn_reg(x).float()
        x = self.rpn_conv(x)
        with full_precision(x.device):  # cheap on a small map, and objectness then has no ties
            x = x.float().relu()
            return F.pixel_shuffle(self.rpn_cls(x), self.upsample), F.pixel_shuffle(self.rpn_reg(x), self.upsample)

    @property
    def loss_reads_few_cells(self) -> bool:
        return isinstance(self.rpn_conv, nn.Conv2d) and not (self.reg_decoded_bbox or self.loss_localisation)

    def loss(
        self, x: Sequence[Tensor], batch_data_samples: SampleList, deferred: Sequence[nn.Conv2d] = ()
    ) -> dict[str, Any]:
        """Every box, known or pseudo-unknown, is one class.

        If `loss_reads_few_cells`, the first maps may come with convolutions that are `deferred` to those cells.
        """
        boxes = [sample.gt_instances.bboxes for sample in batch_data_samples]
        if self.loss_localisation:
            logits, deltas = (maps.permute(0, 2, 3, 1).flatten(1) for maps in self.forward_single(x[0]))
            size = [side * self.upsample for side in x[0].shape[2:]]
            priors = self.prior_generator.grid_priors([size], device=logits.device)[0].view(-1, self.num_base_priors, 4)
            return self.loss_localisation(logits, deltas.unflatten(1, (-1, 4)), priors, self.bbox_coder, boxes)
        objects = [InstanceData(bboxes=b, labels=b.new_zeros(len(b), dtype=torch.long)) for b in boxes]
        metas = [sample.metainfo for sample in batch_data_samples]
        ignored = [sample.get("ignored_instances") for sample in batch_data_samples]
        if self.loss_reads_few_cells:
            return self._loss_at_sampled_anchors(x, deferred, objects, metas, ignored)
        return self.loss_by_feat(*self(x), objects, metas, ignored)

    def _loss_at_sampled_anchors(
        self, x: Sequence[Tensor], deferred: Sequence[nn.Conv2d], objects: list, metas: list[dict], ignored: list
    ) -> dict[str, Tensor]:
        """The stock loss. It reads only the few anchors that the sampler chose, so the head runs only there."""
        anchors = self.get_anchors([maps.shape[2:] for maps in x], metas, device=x[0].device)
        *levels, count = self.get_targets(*anchors, objects, metas, ignored)
        picked = []
        for maps, conv, *targets in zip_longest(x, deferred, *levels):
            images, index = targets[1].nonzero(as_tuple=True)
            around = windows(maps, images, index // self.num_base_priors, conv)
            picked.append((around, index % self.num_base_priors, *(target[images, index] for target in targets)))
        around, prior, labels, weights, box_targets, box_weights = map(torch.cat, zip(*picked, strict=True))
        hidden = F.conv2d(around, self.rpn_conv.weight, self.rpn_conv.bias).relu()
        rows = torch.arange(len(prior), device=prior.device)
        logits = self.rpn_cls(hidden).float().reshape(len(prior), self.num_base_priors, -1)[rows, prior]
        deltas = self.rpn_reg(hidden).float().reshape(len(prior), self.num_base_priors, -1)[rows, prior]
        return {
            "loss_rpn_cls": self.loss_cls(logits, labels, weights, avg_factor=count),
            "loss_rpn_bbox": self.loss_bbox(deltas, box_targets, box_weights, avg_factor=count),
        }

    def _predict_by_feat_single(
        self,
        cls_score_list: list[Tensor],
        bbox_pred_list: list[Tensor],
        mlvl_priors: list[Tensor],
        img_meta: dict,
        cfg: Any,
        rescale: bool = False,
        **_unused: Any,
    ) -> InstanceData:
        """As the stock head, but ranked by logit: sigmoid scores saturate, and cannot be turned back.

        With `cfg.off_peak`, a logit loses that many times its distance to the best logit next to it, so that the many
        points of one large object do not crowd out small objects.
        """
        cfg = self.test_cfg if cfg is None else cfg
        levels = []
        for logits, deltas, priors in zip(cls_score_list, bbox_pred_list, mlvl_priors, strict=True):
            if cfg.get("off_peak"):
                logits = logits - cfg.off_peak * (F.max_pool2d(logits, 3, 1, 1) - logits)
            logits, best = logits.permute(1, 2, 0).flatten().topk(min(cfg.nms_pre, len(priors)))
            deltas = deltas.permute(1, 2, 0).reshape(-1, 4)[best]
            boxes = self.bbox_coder.decode(priors[best], deltas, max_shape=img_meta["img_shape"])
            large = (boxes[:, 2:] - boxes[:, :2] > cfg.min_bbox_size).all(1)
            boxes, logits = boxes[large], logits[large]
            kept = nms(boxes, logits, cfg.nms.iou_threshold)
            levels.append((boxes[kept], logits[kept]))
        boxes, logits = map(torch.cat, zip(*levels, strict=True))
        best = logits.argsort(descending=True, stable=True)[: cfg.max_per_img]
        boxes = boxes[best] / boxes.new_tensor(img_meta["scale_factor"]).repeat(2) if rescale else boxes[best]
        return InstanceData(bboxes=boxes, logits=logits[best], scores=logits[best].sigmoid(), labels=best * 0)
