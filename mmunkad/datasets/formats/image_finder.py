"""Finding the image that a label means. Every format that names its images goes through here."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from mmunkad.errors import only_answer
from mmunkad.runtime.manifest import sha256
from mmunkad.structures.names import plain_name

IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img", "data")
LABEL_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls", "json", "jsons")

Folder = tuple[str, ...]  # the parts of its path


class Fit(NamedTuple):
    """How well a folder suits an image that a label file names. Earlier fields outrank later ones."""

    named: int  # how many of its last parts the label's name for the image repeats
    near: int  # how many of its first parts it shares with the label file's folder
    same_subset: int  # how many of its other parts have the label's split or subfolder; -1 for another split
    usual: bool  # those parts are all names such as `images`


def folded(name: str) -> str:
    return plain_name(name).casefold()  # Windows and macOS ignore case


def only_file(files: list[Path], question: str, fix: str) -> Path | None:
    """Like `only_answer`, but files with the same content count as one."""
    distinct = {sha256(file): file for file in reversed(files)}.values() if len(files) > 1 else files
    return only_answer(sorted(distinct), question, fix)


def _shared_start(a: Folder, b: Folder) -> int:
    return next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _spellings(name: str) -> list[str]:
    """A name as written, and as the path in a URL, such as Label Studio's `/data/local-files/?d=set/a%20b.jpg`."""
    in_url = name.partition("?d=")[2] or name.partition("?")[0]
    return [text.replace("\\", "/") for text in dict.fromkeys([name, unquote(in_url), unquote_plus(in_url)])]


class ImageFinder:
    """Chooses among the `images` of an export. `splits` has the names of its folders that stand for a split.

    Of several images with the right name, it takes the one whose folder has the best `Fit`. If two different images fit
    equally well, it raises an error that names both.
    """

    def __init__(self, images: Iterable[Path], splits: Mapping[str, str]) -> None:
        self._splits = splits
        self._by_name: dict[str, dict[Folder, list[Path]]] = {}
        self._by_stem: dict[str, dict[Folder, list[Path]]] = {}
        self._folders: dict[Folder, Folder] = {}
        for image in images:
            folder = self._folders.setdefault(image.parts[:-1], image.parts[:-1])
            for index, key in ((self._by_name, image.name), (self._by_stem, image.stem)):
                index.setdefault(folded(key), {}).setdefault(folder, []).append(image)
        self._fits = lru_cache(64)(self._fit_function)

    def named(self, name: str, file: Path, subsets: tuple[str, ...] = (), split: str | None = None) -> Path | None:
        """The image that `file` calls `name`. It may lie in a folder named after one of `subsets`, or after `split`."""
        for spelling in _spellings(name):
            *folder, base = spelling.split("/")
            direct = Path(os.path.normpath(os.path.join(file.parent, spelling))) if folder else None
            places = self._by_name.get(folded(base)) or self._by_stem.get(folded(base), {})
            if direct and direct in places.get(direct.parts[:-1], ()):
                return direct
            if found := self._best(places, self._fits(file.parts[:-1], tuple(folder), subsets, split)):
                return self._only([image for image in found if image.name == base] or found, f'image "{name}"')
        outside = os.path.normpath(os.path.join(file.parent, name.replace("\\", "/")))
        return Path(outside) if os.path.isfile(outside) else None

    def of_label_file(self, file: Path, name: str, split: str | None = None) -> Path | None:
        """The image of a file that holds one image's labels and calls it `name`, which may be empty.

        The two are renamed together more often than that name is kept up to date, so their own names count first.
        """
        written = PurePosixPath(name.replace("\\", "/"))
        direct, base = Path(os.path.normpath(file.parent / written)), written.name
        places = self._by_stem.get(folded(file.stem)) or self._by_name.get(folded(file.stem), {})  # as in a.jpg.xml
        if len(written.parts) > 1 and direct in places.get(direct.parts[:-1], ()):
            return direct
        found = places.get(file.parts[:-1]) or self._best(places, self._fits(file.parts[:-1], (), (), split))
        if not found:
            return self.named(name, file, split=split) if name else None
        found = [image for image in found if image.stem == file.stem] or found
        if exact := [image for image in found if folded(image.name) == folded(base)]:
            return self.named(name, file, split=split) if len(exact) > 1 else exact[0]
        other, stem = found[0].with_name(base) if base else found[0], PurePosixPath(base).stem
        if stem != file.stem and other not in found and os.path.isfile(other):
            found = found if os.path.isfile(file.with_name(stem + file.suffix)) else [*found, other]
        return self._only(found, "its image")

    @staticmethod
    def _only(images: list[Path], what: str) -> Path | None:
        return only_file(images, what, "move one of them away, or name the right one with its folder")

    def _best(self, places: Mapping[Folder, list[Path]], fit: Callable[[Folder], Fit]) -> list[Path]:
        if not places:
            return []
        best = max(map(fit, places))
        doubtful = best.same_subset < 0 or not (best.usual or best.named or best.same_subset)
        if doubtful and any(fit(folder)[:3] > best[:3] for folder in self._folders):
            return []  # the image is missing from its own folder, and this is a namesake in another
        return [image for folder, images in places.items() if fit(folder) == best for image in images]

    def _fit_function(
        self, labels: Folder, written: Folder, subsets: tuple[str, ...], split: str | None
    ) -> Callable[[Folder], Fit]:
        """For a label file in the folder `labels`, which puts the folders `written` before the image's name."""

        @cache
        def fit(folder: Folder) -> Fit:
            near, named = _shared_start(folder, labels), _shared_start(folder[::-1], written[::-1])
            hints = {part.casefold() for part in (*labels[near:], *subsets)}.difference(LABEL_FOLDERS)
            between = folder[near : len(folder) - named]
            own = [part for part in between if part.casefold() in hints or (split and self._splits.get(part) == split)]
            others = [part for part in between if part not in own]
            foreign = split not in (None, "trainval") and not own and any(part in self._splits for part in others)
            usual = all(part.casefold() in IMAGE_FOLDERS or part in self._splits for part in others)
            return Fit(named, near, -1 if foreign else len(own), usual)

        return fit
