"""Choosing the reader for a file or a folder."""

import os
from collections.abc import Callable
from pathlib import Path

from mmunkad.datasets.formats.coco import coco_files, read_coco
from mmunkad.datasets.formats.source import Source, files_under
from mmunkad.datasets.formats.voc import read_voc
from mmunkad.datasets.formats.yolo import names_files, read_yolo_folder, read_yolo_yaml, yaml_files
from mmunkad.errors import UserError

_BY_SUFFIX = {".json": read_coco, ".xml": read_voc, ".yaml": read_yolo_yaml, ".yml": read_yolo_yaml}
_WANTED = "give a COCO JSON file, a VOC folder, a YOLO data.yaml, or the unpacked folder of such an export"


def read_source(path: str | Path) -> Source:
    path = Path(os.path.abspath(os.path.expanduser(path)))
    if path.is_dir():
        return _read_folder(path)
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    if reader := _BY_SUFFIX.get(path.suffix.lower()):
        return reader(path)
    if path.name == "obj.data" or path in names_files(path.parent):
        return read_yolo_folder(path.parent.parent if path.parent.name == "labels" else path.parent)
    raise UserError(f"{path}: is not a data set; {_WANTED}")


def _read_folder(folder: Path) -> Source:
    inside = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    if len(inside) == 1 and inside[0].is_dir() and not inside[0].is_symlink():  # as unpacking an archive leaves it
        return _read_folder(inside[0])
    yamls, jsons = yaml_files(folder), coco_files(folder)
    if len(yamls) > 1:
        raise UserError(f"{folder}: holds {' and '.join(file.name for file in yamls)}; give the path of one")
    files = files_under(folder, (".xml", ".txt"))
    xmls = [file for file in files if file.suffix.lower() == ".xml"]
    names = [] if yamls else names_files(folder)
    labels = any(file.suffix.lower() == ".txt" and file not in names for file in files)
    candidates: list[tuple[list[Path], Callable[[Path], Source], Path]] = [
        *(([file], read_yolo_yaml, file) for file in yamls),
        (xmls, read_voc, folder),
        (names if labels else [], read_yolo_folder, folder),
        (jsons, read_coco, folder),
    ]
    found = [candidate for candidate in candidates if candidate[0]]
    if not found:
        raise UserError(f"{folder}: holds no .json, .xml, data.yaml or classes.txt with labels; {_WANTED}")
    for index, (_, reader, path) in enumerate(found, 1):
        source = reader(path)
        if source.entries or any(problem.kind is None for problem in source.problems):
            for others, _, _ in found[index:]:
                source.warn(f"files of another format than {source.format} were not read", str(others[0]))
            break
    return source
