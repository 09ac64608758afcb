# Step 1: the RPN learns the known boxes, then labels what else looks like an object.
_base_ = "../_base_/dinov2.py"
stage = dict(number=1, epochs=3, closing_hooks=[dict(type="PseudoLabelHook")])
model = dict(trains=["rpn_head"])
