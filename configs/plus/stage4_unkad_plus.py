# Step 4: they learn from the new proposals and pseudo-labels, then the rule is calibrated.
_base_ = "../_base_/plus.py"
stage = dict(
    number=4,
    starts_from=3,
    learns_from=3,
    epochs=3,
    min_iters=1600,
    closing_hooks=[dict(type="CalibrationHook")],
    final=True,
)
model = dict(trains=["roi_head"])
