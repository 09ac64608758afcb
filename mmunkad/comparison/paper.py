"""The figures of Fontanel et al., "Detecting the unknown in Object Detection" (ResNet-50, the full WR1)."""

_COLUMNS = ("mAP", "WI_no_rej", "WI", "U_recall", "U_precision", "U_F1")
_ROWS = {
    ("standard", "none"): (67.29, 1.63, 1.63, 0, 0, 0),
    ("standard", "msp"): (67.36, 1.58, -17.52, 2.46, 4.20, 3.10),
    ("standard", "energy"): (51.01, 0.78, -30.39, 2.40, 0.41, 0.70),
    ("standard", "odin"): (67.22, 1.58, -20.43, 3.81, 1.38, 2.02),
    ("UNKAD", "none"): (67.75, 1.50, 1.50, 0, 0, 0),
    ("UNKAD", "msp"): (67.74, 1.50, -19.22, 3.22, 4.57, 3.78),
    ("UNKAD", "energy"): (51.75, 0.68, -29.82, 2.34, 0.30, 0.53),
    ("UNKAD", "odin"): (67.63, 1.49, -21.56, 4.85, 1.62, 2.43),
    ("UNKAD", "direct"): (67.75, 1.48, -21.91, 5.19, 2.83, 3.67),
}

# By table, then by method and rule.
PAPER: dict[str, dict[tuple[str, str | None], dict[str, float]]] = {
    "table1": {row: dict(zip(_COLUMNS, figures, strict=True)) for row, figures in _ROWS.items()},
    "table2": {
        ("UNKAD", "direct_class_only"): {"U_F1": 3.46},
        ("UNKAD", "direct_objectness_only"): {"U_F1": 3.41},
        ("UNKAD", "direct"): {"U_F1": 3.67},
    },
    "table3": {
        ("standard", None): {"AVG_obj_known": 0.98, "AVG_obj_unknown": 0.97},
        ("UNKAD", None): {"AVG_obj_known": 0.99, "AVG_obj_unknown": 0.98},
    },
}
