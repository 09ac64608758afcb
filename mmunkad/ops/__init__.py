"""NMS and RoIAlign without compiled MMCV."""
