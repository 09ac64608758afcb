# UNKAD+ as release 0.1.0 had it. The runs of that release resume with these settings, so they never change.
_base_ = "dinov2.py"
recipe = dict(name="unkad_plus", method="UNKAD+")
work_dir = "work_dirs/unkad_plus"

stage = dict(labelling=dict(deviations=1.0, nms_iou=0.3))
mosaics = dict(share=0.25)
train_dataloader = dict(dataset=dict(learn_difficult=True))

model = dict(
    rpn_head=dict(
        type="PlusRPNHead",
        tower=dict(dilations=[1, 2, 4], out_channels=None, gain=0.15, dropout=0.3),
        upsample=2,
        anchor_generator=dict(scales=[2.3, 7, 23], ratios=[1.0], strides=[7]),
        bbox_coder=dict(type="SideDistanceCoder"),
        loss_localisation=dict(type="LocalisationLoss", background=0.05),
    ),
    roi_head=dict(
        type="PlusRoIHead",
        second_look=True,
        memory=dict(type="ClassMemory", channels=384, size=8000, neighbours=5),
        rules=dict(_delete_=True, none=dict(type="RejectionRule"), novelty=dict(type="NoveltyRule", false_alarms=0.5)),
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=96))),
    test_cfg=dict(
        rpn=dict(nms_pre=2500, off_peak=3.0), rcnn=dict(rule="novelty", score_thr=0.005, nms=dict(iou_threshold=0.4))
    ),
)
