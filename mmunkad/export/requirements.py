"""Whether this environment can trace a model into ONNX."""

from importlib.util import find_spec

import torch

from mmunkad.runtime.onnx_model import NOT_INSTALLED


def unmet_requirement() -> str | None:
    """What to tell a user who asks for an export here; None if nothing is missing."""
    if torch.__version__ < "2.5":
        return f"an export needs PyTorch 2.5 or later, and this is {torch.__version__}"
    return None if find_spec("onnx") and find_spec("onnxruntime") else NOT_INSTALLED
