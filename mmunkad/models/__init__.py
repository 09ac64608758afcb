"""UNKAD, as the paper has it. Read in this order:

    objectness.py       eq. 1 to 3: the foreground proposals, and the threshold τ_obj
    pseudo_labels.py    proposals above τ_obj, away from the annotated boxes, become unknown objects
    rpn_head.py         the RPN, which learns known and unknown objects as one class
    bbox_head.py        the box head, with a logit for unknown objects
    rules/direct.py     eq. 4 and 5: direct prediction; the other files there are the rules that it is compared with
    roi_head.py, detector.py    Faster R-CNN around them

Our additions are subclasses, which configs choose: `fast/` gives the same results sooner, `frozen/` puts the heads on a
frozen trunk, and `plus/` is UNKAD+.
"""

from mmunkad.ops.lite import provide_mmcv_ops

provide_mmcv_ops()  # before any module here imports MMDetection
