# Step 1: the RPN learns the known boxes, then labels what else looks like an object.
_base_ = "_base_/unkad_fast.py"
stage = dict(number=1, epochs=4, closing_hooks=[dict(type="PseudoLabelHook")])
model = dict(trains=["backbone", "neck", "rpn_head"])
