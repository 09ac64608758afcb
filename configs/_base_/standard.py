# What makes a step the paper's baseline: no pseudo-labels and no unknown logit. MMEngine refuses two bases that set the
# same key, so these are variables, which each baseline config takes over.
standard_stage = dict(labelling=dict(pseudo_labels=False))
standard_model = dict(
    roi_head=dict(
        bbox_head=dict(unknown_logit=False),
        rules=dict(direct=None, direct_class_only=None, direct_objectness_only=None),
    ),
    test_cfg=dict(rcnn=dict(rule="msp")),
)
