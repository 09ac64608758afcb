# The baseline: the same step with no pseudo-labels and no unknown logit.
_base_ = "../stage4_unkad.py"
recipe = dict(name="standard", method="standard")
work_dir = "work_dirs/standard"
model = dict(
    roi_head=dict(
        bbox_head=dict(unknown_logit=False),
        rules=dict(direct=None, direct_class_only=None, direct_objectness_only=None),
    ),
    test_cfg=dict(rcnn=dict(rule="msp")),
)
