# Scores the shipped unkad_dinov2. Its weights come with the package, so this config is all that `mim download` gives.
_base_ = "../dinov2/stage4_unkad_dinov2.py"
load_from = "unkad_dinov2"
