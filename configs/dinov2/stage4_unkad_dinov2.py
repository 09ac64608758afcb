# Step 4: the box head learns from the new proposals and pseudo-labels, then the rules are calibrated.
_base_ = "../_base_/dinov2.py"
stage = dict(
    number=4,
    starts_from=3,
    learns_from=3,
    epochs=1,
    min_iters=100,
    closing_hooks=[dict(type="CalibrationHook")],
    final=True,
)
model = dict(trains=["roi_head"])
optim_wrapper = dict(optimizer=dict(lr=5e-4))
