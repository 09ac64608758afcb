# The baseline: the same step with no pseudo-labels and no unknown logit.
_base_ = "stage3_unkad_dinov2.py"
recipe = dict(name="standard_dinov2", method="standard")
work_dir = "work_dirs/standard_dinov2"
stage = dict(labelling=dict(pseudo_labels=False))
model = dict(
    roi_head=dict(
        bbox_head=dict(unknown_logit=False),
        rules=dict(direct=None, direct_class_only=None, direct_objectness_only=None),
    ),
    test_cfg=dict(rcnn=dict(rule="msp")),
)
