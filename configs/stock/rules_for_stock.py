# MSP, energy and ODIN for a stock Faster R-CNN R50-FPN: nothing is trained, and the thresholds are calibrated.
_base_ = "../standard/stage4_standard.py"
work_dir = "work_dirs/rules_for_stock"
stage = dict(starts_from=None, learns_from=None, stock_checkpoint="faster_rcnn.pth", max_iters=0)
