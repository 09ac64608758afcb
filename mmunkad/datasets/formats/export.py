"""The files of one export, as the readers share them."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from mmunkad.datasets.formats.image_finder import IMAGE_FOLDERS, LABEL_FOLDERS, ImageFinder
from mmunkad.datasets.formats.split_names import split_name, splits_among
from mmunkad.runtime.images import is_image
from mmunkad.runtime.listing import Listing, list_files

_DEPTH = 3  # how far below a single annotation file its images are looked for


class Export:
    """A folder with all that is below it, or a single annotation file."""

    def __init__(self, path: Path) -> None:
        self.is_folder = path.is_dir()
        self.listing = list_files(path) if self.is_folder else Listing([path])
        if self.is_folder and self.listing.files:  # unpacking an archive leaves folders around the export
            path = Path(os.path.commonpath(list({os.path.dirname(file) for file in self.listing.files})))
        self.path = path
        self.root = path if self.is_folder else path.parent

    def files(self, *suffixes: str) -> list[Path]:
        return [file for file in self.listing.files if file.name.lower().endswith(suffixes)]

    def files_in(self, folder: Path, deep: bool = False) -> list[Path]:
        """The files in any folder, or with `deep` below it. The export's own folders are not searched again."""
        if (
            deep
            and folder.is_relative_to(self.root)
            and (inside := [key for key in self._by_folder if key[: len(folder.parts)] == folder.parts])
        ):
            return [file for key in inside for file in self._by_folder[key]]
        return self._by_folder.get(folder.parts) or list_files(folder, 100 if deep else 0).files

    @cached_property
    def _by_folder(self) -> dict[tuple[str, ...], list[Path]]:
        by_folder: dict[tuple[str, ...], list[Path]] = {}
        for file in self.listing.files if self.is_folder else ():
            by_folder.setdefault(file.parts[:-1], []).append(file)
        return by_folder

    @cached_property
    def images(self) -> list[Path]:
        """The images below the root. For a folder of labels alone, also those in the usual places beside it."""
        files = self.listing.files if self.is_folder else list_files(self.root, _DEPTH).files
        images = list(filter(is_image, files))
        if (not images or self.root.name.lower() in LABEL_FOLDERS) and os.access(self.root.parent, os.R_OK):
            subsets = {name for file in self.files(".json") for name in subset_names(file)}
            images += filter(is_image, list_files(self.root.parent, 0).files)
            for folder in sorted(self.root.parent.iterdir()):
                usual = folder.name.lower() in IMAGE_FOLDERS or folder.name in subsets or splits_among([folder.name])
                if usual and folder != self.root and folder.is_dir():
                    images += filter(is_image, list_files(folder, _DEPTH).files)
        return images

    @cached_property
    def names(self) -> set[str]:
        """The names that may stand for a split: those of the folders, and of the JSON files."""
        folders = {file.parts[len(self.root.parts) - 1 : -1] for file in self.images if not self._is_inside(file)}
        folders |= {file.parts[len(self.root.parts) : -1] for file in (*self.listing.files, *self.images)}
        return {part for folder in folders for part in folder} | {file.stem for file in self.files(".json")}

    @cached_property
    def splits(self) -> dict[str, str]:
        splits = splits_among(self.names)
        if not self.is_folder and (split := split_name(self.path.stem)):  # a single file has no others to go by
            splits[self.path.stem] = split
        return splits

    @cached_property
    def finder(self) -> ImageFinder:
        return ImageFinder(self.images, self.splits)

    def split_of(self, file: Path, *names: str) -> str | None:
        """The split that the first of `names` stands for, or else the nearest folder around `file`."""
        candidates: Iterable[str] = (*names, *reversed(file.parts[len(self.root.parts) : -1]))
        return next((self.splits[name] for name in candidates if name in self.splits), None)

    def _is_inside(self, file: Path) -> bool:
        return file.parts[: len(self.root.parts)] == self.root.parts


def subset_names(file: Path) -> tuple[str, ...]:
    """What tools call the image folder of an annotation file such as `instances_val2017.json`."""
    return tuple(dict.fromkeys([file.stem, file.stem.removeprefix("instances_"), file.stem.rpartition("_")[2]]))
