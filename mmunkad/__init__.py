"""Open-set object detection for MMDetection. Importing this package is light; `mmunkad.register` loads the rest."""

__version__ = "0.1.0"
