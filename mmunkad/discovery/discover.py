"""From a data set and a model to a gallery, a COCO file, and the findings that `review` opens."""

import os
from pathlib import Path
from typing import Any

from mmunkad.checkpoints.loading import load_detector
from mmunkad.checkpoints.zoo import WEIGHTS
from mmunkad.datasets.classes import Names, hide_unknown
from mmunkad.datasets.task import choose_images, read_data_set
from mmunkad.discovery.findings import DECISIONS, FINDINGS, Origin, write_findings
from mmunkad.discovery.gallery import write_gallery
from mmunkad.discovery.result import Discovery
from mmunkad.discovery.search import search
from mmunkad.engine.loader import ImageLoader
from mmunkad.errors import UserError

RESULTS, GALLERY = "discovered.json", "gallery.html"


def discover(
    path: str | Path, out: Path, model: str | Path, known: Names, hide: Names, split: str, **options: Any
) -> Discovery:
    """The arguments are the options of `mmunkad discover`; `options` are those of `load_detector`."""
    data = Path(path).resolve()
    if out.resolve().is_relative_to(data) or (out / RESULTS).resolve() == data:
        raise UserError(f"{out}: the results would become part of {path}; give an --out outside it")
    if (out / DECISIONS).exists():
        raise UserError(
            f"{out}: holds the decisions of a review, which are about its present boxes; give another --out"
        )
    data_set = read_data_set(path)
    images = hide_unknown(choose_images([data_set], known, split, None, hide))
    loaded = load_detector(model, **options)
    if loaded.cfg.recipe.method != "UNKAD+":
        raise UserError(f"{model}: discover needs a model of the unkad_plus recipe")
    found = search(ImageLoader(loaded.model, loaded.cfg), loaded.record.known, images)
    found.write_coco(out / RESULTS, data_set.splits)
    name = loaded.path.stem if loaded.path.parent == WEIGHTS else os.path.abspath(loaded.path)
    write_findings(found, Origin(os.path.abspath(os.path.expanduser(path)), name, loaded.record.known), out / FINDINGS)
    write_gallery(found, out / GALLERY)
    return found
