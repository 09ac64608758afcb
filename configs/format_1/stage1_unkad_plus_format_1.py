# Step 1 of release 0.1.0's UNKAD+.
_base_ = "../_base_/plus_format_1.py"
stage = dict(number=1, epochs=2, min_iters=600, closing_hooks=[dict(type="PseudoLabelHook")])
model = dict(trains=["rpn_head"])
