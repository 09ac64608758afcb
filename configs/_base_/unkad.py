# The paper's model. FPN and all sizes are MMDetection's settings for VOC, since the paper's values are lost.
_base_ = "runtime.py"
recipe = dict(name="unkad", method="UNKAD")
work_dir = "work_dirs/unkad"

stage = dict(
    starts_from=None,  # the stage whose final.pth is loaded; None for the pretrained trunk alone
    learns_from=None,  # the stage whose pseudo-labels and proposals are trained on
    closing_hooks=[],  # the passes that follow the last step
    final=False,  # whether its model is the recipe's finished detector
    min_iters=500,
    max_iters=None,
    stock_checkpoint=None,
    # For PseudoLabelHook. tau_obj = mu + deviations * sigma.
    labelling=dict(deviations=1.0, foreground_iou=0.7, pseudo_labels=True, max_iou=0.3, nms_iou=0.5, by_detector=None),
)

model = dict(
    type="OpenSetFasterRCNN",
    precision="auto",
    fast=True,  # False turns off every fast path
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    backbone=dict(type="PretrainedResNet", depth=50, frozen_stages=1, norm_eval=True, weights="resnet50.tv_in1k"),
    neck=dict(type="FPN", in_channels=[256, 512, 1024, 2048], out_channels=256, num_outs=5),
    rpn_head=dict(
        type="UnknownAwareRPNHead",
        in_channels=256,
        feat_channels=256,
        anchor_generator=dict(type="AnchorGenerator", scales=[8], ratios=[0.5, 1.0, 2.0], strides=[4, 8, 16, 32, 64]),
        loss_bbox=dict(type="L1Loss"),
    ),
    roi_head=dict(
        type="OpenSetRoIHead",
        bbox_roi_extractor=dict(
            type="SingleRoIExtractor",
            roi_layer=dict(type="RoIAlign", output_size=7, sampling_ratio=0),
            out_channels=256,
            featmap_strides=[4, 8, 16, 32],
        ),
        bbox_head=dict(type="UnknownAwareBBoxHead", num_classes=20, unknown_logit=True, loss_bbox=dict(type="L1Loss")),
        rules=dict(
            none=dict(type="RejectionRule"),
            msp=dict(type="MSPRule", keep=0.95),
            energy=dict(type="EnergyRule", keep=0.95, temperature=1.0),
            energy_foreground=dict(type="EnergyRule", keep=0.95, temperature=1.0, spare_background=True),
            odin=dict(type="ODINRule", keep=0.95, temperature=1000.0, epsilon=0.0014),
            direct=dict(type="DirectRule"),
            direct_class_only=dict(type="DirectRule", by_objectness=False),
            direct_objectness_only=dict(type="DirectRule", by_class=False),
        ),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.3),
            sampler=dict(type="RandomSampler", num=256, pos_fraction=0.5, add_gt_as_proposals=False),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rcnn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False),
            sampler=dict(type="RandomSampler", num=512, pos_fraction=0.25, add_gt_as_proposals=True),
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(
        rpn=dict(nms_pre=1000, max_per_img=1000, nms=dict(iou_threshold=0.7), min_bbox_size=0),
        rcnn=dict(
            rule="direct",
            score_thr=0.05,
            nms=dict(iou_threshold=0.5),
            max_per_img=100,
            unknown_nms_iou=0.5,
            max_unknown_per_img=100,
        ),
    ),
)

train_dataloader = dict(
    batch_size=2,
    sampler=dict(type="ResumableSampler"),
    dataset=dict(
        type="OpenSetDataset",
        split="train",
        learn_difficult=False,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="RandomCrop", crop_type="relative_range", crop_size=(0.8, 0.8), allow_negative_crop=True),
            dict(type="Resize", scale=(1000, 600), keep_ratio=True),
            dict(type="RandomFlip", prob=[0.5, 0.1], direction=["horizontal", "vertical"]),
            dict(type="PackOpenSetInputs"),
        ],
    ),
)
test_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="OpenSetDataset",
        split="test",
        test_mode=True,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(1000, 600), keep_ratio=True),
            dict(type="PackOpenSetInputs"),
        ],
    ),
)

optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=1e-4))
auto_scale_lr = dict(enable=True, base_batch_size=16)
# A float in `begin`, `end` or `milestones` is a share of the stage's steps.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=0.02),
    dict(type="MultiStepLR", milestones=[0.75], gamma=0.1),
]
