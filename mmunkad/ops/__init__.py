"""Kernels: RoIAlign, Winograd's convolution, and a stand-in for compiled MMCV."""
