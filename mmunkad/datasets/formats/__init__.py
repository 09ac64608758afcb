"""The readers, one a file, and `read_source`, which gives each file of an export to the reader that knows it.

Afterwards every file below the path has been used, or is named in one of the source's problems.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from mmunkad.datasets.formats import coco, cvat, labelme, voc, yolo
from mmunkad.datasets.formats.accounting import LABEL_SUFFIXES, account_for_files
from mmunkad.datasets.formats.choice import choose
from mmunkad.datasets.formats.export import Export
from mmunkad.datasets.formats.parsing import SyntaxFault, load_json, load_xml, load_yaml
from mmunkad.datasets.formats.source import Source
from mmunkad.datasets.formats.split_names import splits_among
from mmunkad.errors import UserError
from mmunkad.runtime.images import is_image
from mmunkad.runtime.listing import OURS


class Reader(NamedTuple):
    format: str
    suffix: str
    recognises: Callable[[Any], bool]  # a parsed file
    read: Callable[[Source, Path, Any, Export], None]  # adds a parsed file to the source


READERS = (
    Reader(voc.FORMAT, ".xml", voc.is_voc, voc.read_voc),
    Reader(coco.FORMAT, ".json", coco.is_coco, coco.read_coco),
    Reader(cvat.FORMAT, ".xml", cvat.is_cvat, cvat.read_cvat),
    Reader(labelme.FORMAT, ".json", labelme.is_labelme, labelme.read_labelme),
)

_WANTED = "give the unpacked folder of a COCO, VOC, YOLO, LabelMe or CVAT export, or its JSON, XML or YAML file"
_PARSERS: dict[str, Callable[[Path], Any]] = {
    ".json": lambda file: load_json(file, coco.without_masks),
    ".xml": load_xml,
    ".yaml": load_yaml,
    ".yml": load_yaml,
}
_SIGNS_OF_LABELS = re.compile(
    rb'"(images|annotations|categories|shapes|imagePath)"\s*:\s*[\["]|<annotation|(?m:^names\s*:)'
)


def read_source(path: str | Path) -> Source:
    path = Path(os.path.abspath(os.path.expanduser(path)))
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    if path.is_file() and (path.name == "obj.data" or yolo.is_names_file(path)):
        export = Export(path.parent.parent if path.parent.name.lower() == "labels" else path.parent)
        source = yolo.read_yolo_folder(export)
    elif path.is_dir() or (path.is_file() and path.suffix.lower() in _PARSERS):
        source = _read(export := Export(path))
    else:
        raise UserError(f"{path}: is not a data set; {_WANTED}")
    source.settle_classes()
    account_for_files(source, export)
    return source


def _read(export: Export) -> Source:
    sources = {reader.format: Source(export.path, reader.format) for reader in READERS}
    configs, damaged = dict[Path, dict](), Source(export.path, "")
    for file in export.files(*_PARSERS):
        with damaged.noting_errors():
            damaged.files.add(file)
            _read_file(export, file, sources, configs)
            damaged.files.remove(file)
    if export.is_folder:
        voc.apply_split_lists(sources[voc.FORMAT], export)
    found = [source for source in sources.values() if source.entries or source.problems]
    found = [*_read_yolo(export, configs), *found]
    if not found:
        damaged.raise_errors()
        for file in export.files(*_PARSERS)[:5]:  # say what is wrong with a file that was taken for a stray one
            data = _PARSERS[file.suffix.lower()](file)
            if file.name == "data.yaml":
                yolo.read_yolo_yaml(file, data, export)
        raise UserError(_no_labels(export))
    source = choose(found, export.path)
    source.problems += damaged.problems
    source.files |= damaged.files
    return source


def _read_file(export: Export, file: Path, sources: dict[str, Source], configs: dict[Path, dict]) -> None:
    suffix = file.suffix.lower()
    if export.is_folder and coco.is_for_another_task(file):
        return
    try:
        data = _PARSERS[suffix](file)
    except SyntaxFault as fault:
        if not export.is_folder or _was_meant_as_labels(file, fault.content):
            raise
        return
    if suffix in (".yaml", ".yml") and (yolo.is_data_yaml(data) or not export.is_folder):
        configs[file] = data
    elif reader := next((reader for reader in READERS if reader.suffix == suffix and reader.recognises(data)), None):
        if reader.format != coco.FORMAT or "annotations" in data or not file.name.startswith("image_info"):
            sources[reader.format].files.add(file)
            reader.read(sources[reader.format], file, data, export)
    elif suffix == ".json" and (
        not export.is_folder or (isinstance(data, dict) and {"images", "annotations"} <= {*data})
    ):
        raise UserError(f'{file}: has no "images" and "categories" lists; export the data set as COCO JSON')


def _was_meant_as_labels(file: Path, content: bytes) -> bool:
    """Whether a file that cannot be parsed is damaged labels, and not some other program's log or settings."""
    if _SIGNS_OF_LABELS.search(content) or file.name == "data.yaml":
        return True
    is_log = re.search(rb"}\r?\n{", content)
    has_image = any(file.with_suffix(suffix).exists() for suffix in (".jpg", ".jpeg", ".png", ".JPG"))
    return not is_log and bool(splits_among([file.stem]) or (has_image and len(content.strip(b"\0 \r\n")) < 200))


def _read_yolo(export: Export, configs: dict[Path, dict]) -> list[Source]:
    """One reading for each `data.yaml` at the top; with none, one for a list of names."""
    if configs:
        top = min(len(file.parts) for file in configs)
        files = sorted((file for file in configs if len(file.parts) == top), key=lambda file: file.name != "data.yaml")
        return [yolo.read_yolo_yaml(file, configs[file], export) for file in files]
    stems = {file.stem for file in export.listing.files if is_image(file)}
    has_labels = any(file.stem in stems for file in export.files(".txt"))
    return [yolo.read_yolo_folder(export)] if has_labels and any(map(yolo.is_names_file, export.listing.files)) else []


def _no_labels(export: Export) -> str:
    if ours := [path for path in export.listing.passed_over.get(OURS, ()) if path.suffix == ".json"]:
        return f"{export.path}: holds no labels but what mmunkad wrote; to read that, give its path, as in {ours[0]}"
    if any(file.parent.name.lower() == "labels" for file in export.files(".txt")):
        return f"{export.path}: has no data.yaml or classes.txt; add one, with one class name on each line"
    unread = [
        *export.files(*LABEL_SUFFIXES),
        *(path for paths in export.listing.passed_over.values() for path in paths),
    ]
    seen = f" (not read: {', '.join(file.name for file in unread[:5])})" if unread and export.is_folder else ""
    return f"{export.path}: holds no labels in a format that mmunkad reads{seen}; {_WANTED}"
