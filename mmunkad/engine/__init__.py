"""Training and testing one stage with MMEngine."""

from mmunkad.ops.lite import provide_mmcv_ops

provide_mmcv_ops()  # before any module here imports MMDetection
