"""A whole model as one ONNX graph, traced from the same code that PyTorch runs."""
