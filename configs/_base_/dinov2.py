# The paper's labelling and rules on a frozen DINOv2-S trunk, whose features are computed once an image.
_base_ = "unkad.py"
recipe = dict(name="unkad_dinov2")
work_dir = "work_dirs/unkad_dinov2"
stage = dict(min_iters=200)

model = dict(
    data_preprocessor=dict(type="OpenSetPreprocessor", pad_size_divisor=1),
    backbone=dict(
        _delete_=True,
        type="FrozenViT",
        model_name="vit_small_patch14_reg4_dinov2.lvd142m",
        size=448,
        layers=[7, 11],
        pretrained=True,
    ),
    neck=None,
    rpn_head=dict(
        type="TowerRPNHead",
        in_channels=768,
        feat_channels=96,
        tower=dict(type="DilatedTower", width=96, dilations=[1, 2, 4, 8]),
        anchor_generator=dict(scales=[2, 4, 8, 14, 24], strides=[14], center_offset=0.5),
    ),
    roi_head=dict(
        type="FastRoIHead",
        bbox_roi_extractor=dict(
            _delete_=True,
            type="TrunkRoIExtractor",
            in_channels=768,
            width=64,
            mean_channels=384,
            stride=14,
            bins=6,
            context=1.5,
            core=0.7,
        ),
        bbox_head=dict(
            in_channels=64 * 6 * 6 + 384,
            roi_feat_size=1,
            fc_out_channels=512,
            reg_class_agnostic=True,
            reg_decoded_bbox=True,
            loss_bbox=dict(type="GIoULoss", loss_weight=6.0),
        ),
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=64))),
    test_cfg=dict(rpn=dict(max_per_img=300)),
)

pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(448, 448), keep_ratio=False, backend="pillow"),
    dict(type="PackOpenSetInputs"),
]
train_dataloader = dict(batch_size=8, dataset=dict(pipeline=pipeline))
test_dataloader = dict(dataset=dict(pipeline=pipeline))
del pipeline

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=1.5e-3, weight_decay=0.05), clip_grad=dict(max_norm=5)
)
auto_scale_lr = dict(base_batch_size=8)
param_scheduler = [dict(type="LinearLR", start_factor=0.04, end=0.1), dict(type="CosineAnnealingLR", begin=0.1)]
