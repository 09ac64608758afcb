"""`findings.safetensors`: all that `review` needs of what `discover` found. Reading it needs no torch."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from mmunkad.discovery.result import Discovery
from mmunkad.errors import UserError
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.truth import Truth
from mmunkad.runtime.files import atomic_path
from mmunkad.structures.records import ImageRecord, ImageSet

FORMAT = 1
FINDINGS, DECISIONS = "findings.safetensors", "decisions.jsonl"
_ANNOTATED = ("boxes", "labels", "difficult", "crowd")


@dataclass(frozen=True)
class Origin:
    """What was searched, and with what."""

    data: str  # an absolute path
    model: str  # a zoo name, or an absolute path
    model_classes: list[str]


def write_findings(found: Discovery, origin: Origin, path: Path) -> None:
    truth, images = Truth.of(found.images), found.images
    arrays = {key: getattr(found.boxes, key) for key in ("images", "boxes", "scores", "labels")}
    arrays |= {"groups": found.groups, "embeddings": found.embeddings.astype(np.float16)}
    arrays |= {f"annotated_{key}": getattr(truth, key) for key in ("images", *_ANNOTATED)}
    photos = [(image.name, str(image.path), image.width, image.height) for image in images.images]
    about = {"format": FORMAT, "origin": asdict(origin), "name": images.name, "classes": images.known, "images": photos}
    with atomic_path(path) as partial:
        save_file(
            {key: np.ascontiguousarray(value) for key, value in arrays.items()}, partial, {"mmunkad": json.dumps(about)}
        )


def read_findings(folder: Path) -> tuple[Discovery, Origin]:
    if not (path := folder / FINDINGS).is_file():
        raise UserError(f"{folder}: has no {FINDINGS}; give the --out folder of `mmunkad discover`, or run that again")
    try:
        with safe_open(path, "np") as file:
            about, keys = json.loads(file.metadata()["mmunkad"]), file.keys()
            arrays = {key: file.get_tensor(key) for key in keys}
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path}: is damaged; run `mmunkad discover` again") from error
    if about["format"] != FORMAT:
        raise UserError(f"{path}: has format {about['format']}, and this is {FORMAT}; upgrade mmunkad")
    ends = np.searchsorted(arrays["annotated_images"], np.arange(1, len(about["images"])))
    annotated = zip(*(np.split(arrays[f"annotated_{key}"], ends) for key in _ANNOTATED), strict=True)
    records = tuple(
        ImageRecord(name, Path(place), width, height, *own)
        for (name, place, width, height), own in zip(about["images"], annotated, strict=True)
    )
    images = ImageSet(about["name"], tuple(about["classes"]), len(about["classes"]), records)
    kept = np.ones(len(arrays["scores"]), bool)
    boxes = Detections(arrays["images"], arrays["boxes"], arrays["scores"], arrays["labels"], kept)
    return Discovery(images, boxes, arrays["groups"], arrays["embeddings"].astype(np.float32)), Origin(
        **about["origin"]
    )
