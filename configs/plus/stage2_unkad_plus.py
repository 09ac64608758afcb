# Step 2: the box head and the refiner learn the known and the pseudo-unknown boxes, on step 1's stored proposals.
_base_ = "../_base_/plus.py"
stage = dict(number=2, starts_from=1, learns_from=1, epochs=1, min_iters=700)
model = dict(trains=["roi_head"])
