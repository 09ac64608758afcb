# The paper's model with each part swapped for a subclass that gives the same results sooner.
_base_ = "unkad.py"
model = dict(
    backbone=dict(type="FoldedResNet"),
    neck=dict(type="DeferringFPN"),
    rpn_head=dict(type="FastRPNHead"),
    roi_head=dict(
        type="FastRoIHead", bbox_roi_extractor=dict(type="PyramidRoIExtractor"), bbox_head=dict(type="FastBBoxHead")
    ),
)
