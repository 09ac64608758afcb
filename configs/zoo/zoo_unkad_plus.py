# Scores the shipped unkad_plus. Its weights come with the package, so this config is all that `mim download` gives.
_base_ = "../format_1/stage4_unkad_plus_format_1.py"
load_from = "unkad_plus"
