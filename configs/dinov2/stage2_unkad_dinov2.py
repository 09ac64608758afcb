# Step 2: the box head learns the known and the pseudo-unknown boxes, on step 1's stored proposals.
_base_ = "../_base_/dinov2.py"
stage = dict(number=2, starts_from=1, learns_from=1, epochs=3)
model = dict(trains=["roi_head"])
