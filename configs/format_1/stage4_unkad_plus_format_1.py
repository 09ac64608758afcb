# Step 4 of release 0.1.0's UNKAD+.
_base_ = "../_base_/plus_format_1.py"
stage = dict(number=4, starts_from=3, learns_from=3, epochs=3, closing_hooks=[dict(type="CalibrationHook")], final=True)
model = dict(trains=["roi_head"])
optim_wrapper = dict(optimizer=dict(lr=7e-4))
