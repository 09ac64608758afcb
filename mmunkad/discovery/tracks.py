"""The unknown tracks of videos as findings, which `review` opens."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmunkad.checkpoints.loading import load_detector
from mmunkad.discovery.findings import FINDINGS, Origin, write_findings
from mmunkad.discovery.grouping import group_by_appearance
from mmunkad.discovery.result import Discovery
from mmunkad.engine.loader import ImageLoader
from mmunkad.errors import UserError
from mmunkad.evaluation.detections import Detections
from mmunkad.runtime.onnx_model import is_onnx
from mmunkad.structures.records import ImageRecord, ImageSet
from mmunkad.structures.tracks import FORMAT, TRACKS


def _frames(coco: dict[str, Any], folder: Path) -> ImageSet:
    rows: dict[int, list] = {image["id"]: [] for image in coco["images"]}
    for box in coco["annotations"]:
        rows[box["image_id"]].append([*box["bbox"], box["category_id"] - 1])
    records = []
    for image in coco["images"]:
        own = np.array(rows[image["id"]], np.float32).reshape(-1, 5)
        boxes, no = np.hstack([own[:, :2], own[:, :2] + own[:, 2:4]]), np.zeros(len(own), bool)
        about = image["file_name"], folder / image["file_name"], image["width"], image["height"]
        records.append(ImageRecord(*about, boxes, own[:, 4].astype(np.int64), no, no))
    known = tuple(category["name"] for category in coco["categories"])
    return ImageSet("unknown tracks", known, len(known), tuple(records))


@torch.no_grad()
def sort_tracks(folder: Path, model: str | None, **options: Any) -> None:
    """Group the tracks in `folder` by appearance, as `model` sees it; by default the model that found them."""
    path = Path(os.path.abspath(folder / TRACKS))
    try:
        info, frames = (coco := json.loads(path.read_bytes()))["info"], _frames(coco, path.parent)
        version, model = info["mmunkad_tracks_format"], model or info["model"]
        tracks = sorted(info["tracks"], key=lambda track: -track["score"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path}: is damaged; move its folder away, and run `mmunkad detect` again") from error
    if version != FORMAT:
        raise UserError(f"{path}: has format {version}, and this is {FORMAT}; upgrade mmunkad")
    if is_onnx(model) or (loaded := load_detector(model, **options)).cfg.recipe.method != "UNKAD+":
        raise UserError(f"{model}: cannot sort objects or be taught; give --model with one of the unkad_plus recipe")
    images, boxes, scores = (np.array([track[key] for track in tracks]) for key in ("image_id", "box", "score"))
    labels, kept = np.full(len(tracks), frames.num_known), np.ones(len(tracks), bool)
    found = Detections(images - 1, boxes.astype(np.float32), scores.astype(np.float32), labels, kept)
    loader, extractor = ImageLoader(loaded.model, loaded.cfg), loaded.model.roi_head.bbox_roi_extractor
    embeddings = np.empty((len(tracks), extractor.mean_channels), np.float32)
    for index, (inputs, (view,)) in loader.batches(loader.dataset(frames, as_pixels=True), "sorting"):
        own = torch.tensor(view.to_input(found.boxes[found.images == index]), device=loaded.model.device)
        embeddings[found.images == index] = extractor.embeddings(loaded.model.extract_feat(inputs), own[None])[0].cpu()
    name = os.path.abspath(model) if os.path.exists(model) else model
    result = Discovery(frames, found, group_by_appearance(embeddings), embeddings)
    write_findings(result, Origin(str(path), name, loaded.record.known), folder / FINDINGS)
