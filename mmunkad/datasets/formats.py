"""Choosing the reader for a file or a folder."""

import os
from pathlib import Path

from mmunkad.datasets.coco import coco_files, read_coco
from mmunkad.datasets.source import Source, files_under
from mmunkad.datasets.voc import read_voc
from mmunkad.errors import UserError


def read_source(path: str | Path) -> Source:
    path = Path(os.path.abspath(os.path.expanduser(path)))
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    if path.suffix.lower() == ".xml" or files_under(path, (".xml",)):
        return read_voc(path)
    if path.suffix.lower() == ".json" or coco_files(path):
        return read_coco(path)
    raise UserError(f"{path}: is not a data set; give a COCO JSON file, a VOC folder or a YOLO data.yaml")
