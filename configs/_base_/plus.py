# UNKAD+: the four steps on the frozen trunk, with the additions that docs/unkad_plus.md explains and measures.
_base_ = "dinov2.py"
recipe = dict(name="unkad_plus", method="UNKAD+")
work_dir = "work_dirs/unkad_plus"

stage = dict(labelling=dict(deviations=1.0, nms_iou=0.3, break_even=4, stranger_than=0.85))
warm_start = "auto"
# What is None follows from the training data, by the rules in mmunkad/engine/sizing.py.
sizing = dict(tiles=None, most_tiles=4, object_patches=2.5, mosaic_share=0.25)
# Settings of the RPN's loss and of the rule: for fewer training `images` than these, and for more.
by_data_size = dict(images=2000, background=(0.3, 0.05), strangers=(0.3, 1.0), unknown_thr=(0.15, 0.25))
augmented = dict(count=None, total_tiles=2000, most_per_image=2, flip=True)
mosaics = dict(share=None)
closer_look = dict(most_tiles=16, largest_object=None, image_pixels=None)

model = dict(
    least_box_size=14,
    backbone=dict(type="TiledViT"),
    rpn_head=dict(
        type="PlusRPNHead",
        tower=dict(dilations=[1, 2, 4], out_channels=None, gain=0.15, dropout=0.3),
        upsample=2,
        anchor_generator=dict(scales=[2.3, 7, 23], ratios=[1.0], strides=[7]),
        bbox_coder=dict(type="SideDistanceCoder"),
        loss_localisation=dict(type="LocalisationLoss"),
    ),
    roi_head=dict(
        type="PlusRoIHead",
        refiner=dict(type="PixelRefiner", in_channels=768, mean_channels=384, stride=14, size=48, context=1.7),
        memory=dict(type="ClassMemory", channels=384, size=8000, neighbours=5),
        rules=dict(
            _delete_=True,
            none=dict(type="RejectionRule"),
            novelty=dict(
                type="NoveltyRule",
                false_alarms=None,
                known_thr=None,
                most_unfamiliar=0.1,
                highest_cut=0.85,
                doubt=0.8,
                fit=0.5,
                foreground=0.5,
            ),
        ),
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=96), refined=14)),
    test_cfg=dict(
        rpn=dict(nms_pre=2500, off_peak=1.5),
        rcnn=dict(rule="novelty", score_thr=0.005, nms=dict(iou_threshold=0.5), refined=64),
    ),
)

pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ResizeToPatches", patches=None, detail=2),
    dict(type="PackOpenSetInputs"),
]
train_dataloader = dict(batch_size=4, dataset=dict(pipeline=pipeline, learn_difficult=True))
test_dataloader = dict(dataset=dict(pipeline=pipeline))
del pipeline
auto_scale_lr = dict(base_batch_size=4)
