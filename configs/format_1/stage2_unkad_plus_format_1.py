# Step 2 of release 0.1.0's UNKAD+.
_base_ = "../_base_/plus_format_1.py"
stage = dict(number=2, starts_from=1, learns_from=1, epochs=3)
model = dict(trains=["roi_head"])
