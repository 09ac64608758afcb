"""Pretrained trunks, through timm: from the Hugging Face hub, or from `$MMUNKAD_WEIGHTS` when offline."""

import os
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import constants, hf_hub_download
from torch import nn

from mmunkad.errors import UserError
from mmunkad.runtime.manifest import sha256

FILE = "model.safetensors"
LONGEST_TIMEOUT = 2_000_000  # seconds; the hub's client fails on one that does not fit 31 bits as milliseconds
# The zoo's models hold no trunk, so they work only with the very file that they were trained on: its revision on the
# hub, and its SHA-256.
PINNED = {
    "vit_small_patch14_reg4_dinov2.lvd142m": (
        "c04b5193082a8d5b0c4856c7937384a48136c5de",
        "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d",
    )
}


def pretrained_model(name: str, **options: Any) -> nn.Module:
    revision, digest = PINNED.get(name, ("main", None))
    source = f"huggingface.co/timm/{name}/resolve/{revision}/{FILE}"
    file = Path(folder) / name / FILE if (folder := os.environ.get("MMUNKAD_WEIGHTS")) else None
    if file and not file.is_file():
        raise UserError(f"{file}: no such file; save {source} there")
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT)
    try:
        if digest:
            file = file or Path(hf_hub_download(f"timm/{name}", FILE, revision=revision))
            if sha256(file) != digest:
                raise UserError(f"{file}: is damaged, or holds other weights than {name}'s; replace it with {source}")
        overlay = {"file": str(file)} if file else None
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except UserError:
        raise
    except Exception as error:  # each version of the hub's client has its own error types
        raise UserError(
            f"cannot load the weights of {name}: {error}\nWith no network, save {source} in FOLDER/{name}/ and set "
            "MMUNKAD_WEIGHTS=FOLDER"
        ) from error
