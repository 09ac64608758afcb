"""Pretrained trunks, through timm: from the Hugging Face hub, or from `$MMUNKAD_WEIGHTS` when offline."""

import os
from pathlib import Path
from typing import Any

import timm
from torch import nn

from mmunkad.errors import UserError


def pretrained_model(name: str, **options: Any) -> nn.Module:
    if folder := os.environ.get("MMUNKAD_WEIGHTS"):
        file = Path(folder) / name / "model.safetensors"
        if not file.is_file():
            raise UserError(f"{file}: no such file; save model.safetensors from huggingface.co/timm/{name} there")
        options["pretrained_cfg_overlay"] = {"file": str(file)}
    try:
        return timm.create_model(name, pretrained=True, **options)
    except Exception as error:  # each version of the hub's client has its own error types
        raise UserError(
            f"cannot load the weights of {name}: {error}\nWith no network, save model.safetensors from "
            f"huggingface.co/timm/{name} in FOLDER/{name}/ and set MMUNKAD_WEIGHTS=FOLDER"
        ) from error
