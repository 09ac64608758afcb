# Step 4: the box head learns from the new proposals and pseudo-labels, then the rule is calibrated.
_base_ = "../_base_/plus.py"
stage = dict(number=4, starts_from=3, learns_from=3, epochs=3, closing_hooks=[dict(type="CalibrationHook")], final=True)
model = dict(trains=["roi_head"])
optim_wrapper = dict(optimizer=dict(lr=7e-4))
