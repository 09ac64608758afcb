# Step 3: the RPN learns the pseudo-unknown boxes too. Then the whole detector labels its unknown detections.
_base_ = "../_base_/plus.py"
stage = dict(
    number=3,
    starts_from=2,
    learns_from=1,
    epochs=1,
    min_iters=400,
    labelling=dict(by_detector=True, stranger_than=0.7),
    closing_hooks=[dict(type="PseudoLabelHook")],
)
model = dict(trains=["rpn_head"])
optim_wrapper = dict(optimizer=dict(lr=1.5e-3))
