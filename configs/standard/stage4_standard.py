# The baseline: the same step with no pseudo-labels and no unknown logit.
_base_ = ["../stage4_unkad.py", "../_base_/standard.py"]
recipe = dict(name="standard", method="standard")
work_dir = "work_dirs/standard"
stage, model = _base_.pop("standard_stage"), _base_.pop("standard_model")
