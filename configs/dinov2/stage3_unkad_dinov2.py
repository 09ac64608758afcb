# Step 3: the RPN learns the known and the pseudo-unknown boxes as one class, then labels again.
_base_ = "../_base_/dinov2.py"
stage = dict(
    number=3, starts_from=2, learns_from=1, epochs=1, min_iters=100, closing_hooks=[dict(type="PseudoLabelHook")]
)
model = dict(trains=["rpn_head"])
optim_wrapper = dict(optimizer=dict(lr=5e-4))
