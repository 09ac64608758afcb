# Step 4: the box head learns from the new proposals and pseudo-labels, then the rule is calibrated.
_base_ = "../_base_/plus.py"
stage = dict(number=4, epochs=3)
model = dict(trains=["roi_head"])
optim_wrapper = dict(optimizer=dict(lr=7e-4))
