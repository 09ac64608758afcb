# A stock Faster R-CNN R50-FPN stands in for steps 1 and 2, and its RPN makes the first pseudo-labels.
# Follow it with stage4_unkad.py in the same work directory.
_base_ = "../stage3_unkad.py"
stage = dict(starts_from=None, learns_from=None, stock_checkpoint="faster_rcnn.pth")
