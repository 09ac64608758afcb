# Step 4: the box head learns from the new proposals and pseudo-labels, then the rules are calibrated.
_base_ = "_base_/unkad.py"
stage = dict(number=4, epochs=2)
model = dict(trains=["roi_head"])
