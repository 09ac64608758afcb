# Step 3 of release 0.1.0's UNKAD+.
_base_ = "../_base_/plus_format_1.py"
stage = dict(
    number=3,
    starts_from=2,
    learns_from=1,
    epochs=1,
    min_iters=100,
    labelling=dict(by_detector=0.25),
    closing_hooks=[dict(type="PseudoLabelHook")],
)
model = dict(trains=["rpn_head"])
optim_wrapper = dict(optimizer=dict(lr=7e-4))
