# The baseline: the same step with no pseudo-labels and no unknown logit.
_base_ = ["stage3_unkad_dinov2.py", "../_base_/standard.py"]
recipe = dict(name="standard_dinov2", method="standard")
work_dir = "work_dirs/standard_dinov2"
stage, model = _base_.pop("standard_stage"), _base_.pop("standard_model")
