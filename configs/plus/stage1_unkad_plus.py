# Step 1: the RPN learns how well a box fits, then labels the best-fitting boxes that are not annotated.
_base_ = "../_base_/plus.py"
# Objectness is flat for the first few hundred steps, hence min_iters.
stage = dict(number=1, epochs=2, min_iters=800, closing_hooks=[dict(type="PseudoLabelHook")])
model = dict(trains=["rpn_head"])
optim_wrapper = dict(optimizer=dict(lr=3e-3))
