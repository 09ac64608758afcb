# Step 3: the RPN learns the known and the pseudo-unknown boxes as one class, then labels again.
_base_ = "_base_/unkad_fast.py"
stage = dict(number=3, starts_from=2, learns_from=1, epochs=1, closing_hooks=[dict(type="PseudoLabelHook")])
model = dict(trains=["rpn_head"])
