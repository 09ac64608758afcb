# Written by tools/publish.py.
Collections:
- Name: UNKAD
  README: README.md
Models:
- Name: standard
  Config: configs/standard/stage4_standard.py
  README: model_cards/standard.md
  In Collection: UNKAD
  Metadata:
    Training Data: VOC 2007
- Name: standard_dinov2
  Config: configs/dinov2/stage4_standard_dinov2.py
  README: model_cards/standard_dinov2.md
  In Collection: UNKAD
  Metadata:
    Training Data: VOC 2007
- Name: unkad
  Config: configs/stage4_unkad.py
  README: model_cards/unkad.md
  In Collection: UNKAD
  Metadata:
    Training Data: VOC 2007
- Name: unkad_dinov2
  Config: configs/zoo/zoo_unkad_dinov2.py
  README: model_cards/unkad_dinov2.md
  Weights: mmunkad/weights/
  Results:
  - Task: Open-Set Object Detection
    Dataset: VOC07 test (4952 images)
    Metrics:
      mAP: 77.99
  - Task: Open-Set Object Detection
    Dataset: WR1 (the first 339 of VOC07 test + 339 wild of COCO val2017)
    Metrics:
      mAP: 80.86
      U_F1: 13.35
      U_AP: 5.03
  - Task: Open-Set Object Detection
    Dataset: COCO val2017 (1799 images)
    Metrics:
      mAP: 43.83
      U_F1: 4.9
      U_AP: 1.35
  In Collection: UNKAD
  Metadata:
    Training Data: VOC 2007
- Name: unkad_plus
  Config: configs/zoo/zoo_unkad_plus.py
  README: model_cards/unkad_plus.md
  Weights: mmunkad/weights/
  Results:
  - Task: Open-Set Object Detection
    Dataset: VOC07 test (4952 images)
    Metrics:
      mAP: 81.69
  - Task: Open-Set Object Detection
    Dataset: WR1 (the first 339 of VOC07 test + 339 wild of COCO val2017)
    Metrics:
      mAP: 85.23
      U_F1: 46.77
      U_AP: 36.78
  - Task: Open-Set Object Detection
    Dataset: COCO val2017 (1799 images)
    Metrics:
      mAP: 52.85
      U_F1: 24.85
      U_AP: 14.46
  In Collection: UNKAD
  Metadata:
    Training Data: VOC 2007
