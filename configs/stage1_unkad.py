# Step 1: the RPN learns the known boxes, then labels what else looks like an object.
_base_ = "_base_/unkad.py"
stage = dict(number=1, epochs=4)
model = dict(trains=["backbone", "neck", "rpn_head"])
