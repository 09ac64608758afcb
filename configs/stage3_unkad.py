# Step 3: the RPN learns the known and the pseudo-unknown boxes as one class, then labels again.
_base_ = "_base_/unkad.py"
stage = dict(number=3, epochs=1)
model = dict(trains=["rpn_head"])
