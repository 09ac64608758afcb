"""What a model has been taught, and how well."""

from dataclasses import dataclass
from typing import NamedTuple

from mmunkad.errors import counted

HEADINGS = ("class", "", "boxes", "images", "estimated AP50")
ENOUGH_IMAGES, GOOD_AP = 5, 60


class TaughtClass(NamedTuple):
    name: str
    is_new: bool
    boxes: int
    images: int
    ap50: float | None  # on each of its images while that was left out; None if there is only one


@dataclass(frozen=True)
class Lesson:
    classes: tuple[TaughtClass, ...]

    def rows(self) -> list[tuple[str, str, str, str, str]]:
        """A table of text, with its headings."""
        return [HEADINGS] + [
            (name, "new" if is_new else "known before", str(boxes), str(images), "-" if ap is None else f"{ap:.0f}")
            for name, is_new, boxes, images, ap in self.classes
        ]

    def advice(self) -> list[str]:
        lines = []
        for name, is_new, boxes, images, ap in self.classes:
            if is_new and images < ENOUGH_IMAGES:
                few = f"{counted(boxes, 'box')} in {counted(images, 'image')}"
                lines.append(f"{name} needs more examples: it has only {few}. Aim at 10 boxes, in unlike images.")
            elif ap is not None and ap < GOOD_AP:
                lines.append(f"{name} needs more examples, or some of its objects in these images have no box.")
        return lines

    def __str__(self) -> str:
        rows = self.rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map("{:{}{}}".format, row, "<<>>>", widths)) for row in rows]
        return "\n".join([*lines, *self.advice()])
