# Scores the shipped unkad_plus. Its weights come with the package, so this config is all that `mim download` gives.
_base_ = "../plus/stage4_unkad_plus.py"
load_from = "unkad_plus"
