"""Comparison tables as plain text, Markdown and LaTeX. Names that users chose stay text in each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mmunkad.comparison.tables import Row, Table

RULE_TITLES = {
    "msp": "MSP",
    "odin": "ODIN",
    "energy_foreground": "energy, foreground (ours)",
    "novelty": "novelty (ours)",
    "direct_class_only": "unknown class alone",
    "direct_objectness_only": "objectness alone",
}
COLUMN_TITLES = {
    "WI_no_rej": "WI no rej.",
    "A_OSE": "A-OSE",
    "AVG_obj_known": "AVG_obj known",
    "AVG_obj_unknown": "AVG_obj unknown",
    "share_of_baseline": "% of baseline",
}
DECIMALS = {"A_OSE": 0, "wild_detections": 0, "AVG_obj_known": 3, "AVG_obj_unknown": 3}
UNDEFINED = "n/a"
LATEX = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # these mean something after a row's closing \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


class Cell(NamedTuple):
    value: str
    interval: str
    paper: str


@dataclass(frozen=True)
class Grid:
    """A table with every figure formatted and nothing escaped."""

    title: str
    note: str
    label_heads: list[str]
    heads: list[str]
    rows: list[tuple[list[str], list[Cell]]]

    @classmethod
    def of(cls, table: Table) -> "Grid":
        rows = [(list(_labels(row).values()), [_cell(row, column) for column in row.cells]) for row in table.rows]
        heads = [_column_title(column) for column in table.rows[0].cells]
        return cls(table.title, table.note, list(_labels(table.rows[0])), heads, rows)


def rule_title(rule: str) -> str:
    return RULE_TITLES.get(rule, rule)


def _column_title(column: str) -> str:
    return COLUMN_TITLES.get(column, column.replace("U_", "U-").replace("_100", "@100").replace("_", " "))


def _labels(row: Row) -> dict[str, str]:
    rules = {"rule": row.rule, "against": row.details.get("against")}
    return {"run": row.run} | {head: rule_title(rule) for head, rule in rules.items() if rule is not None}


def _cell(row: Row, column: str) -> Cell:
    paper = f"{row.paper[column]:.2f}" if column in row.paper else ""
    if row.cells[column].value is None:
        return Cell(UNDEFINED, "", paper)
    value, low, high = (f"{number:.{DECIMALS.get(column, 2)}f}" for number in row.cells[column])
    return Cell(value + "*" * (column in row.starred), f"[{low}, {high}]", paper)


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown(text: str) -> str:
    # An underscore inside a word, as in most run names, is already plain text.
    return re.sub(r"[\\`*\[\]<>|&~$#@]|:(?=/)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    return _one_line(text).translate(str.maketrans(LATEX))


def as_text(grids: Sequence[Grid], preface: str) -> str:
    blocks = []
    for grid in grids:
        labels = len(grid.label_heads)
        lines = [grid.label_heads + grid.heads]
        for names, cells in grid.rows:
            lines.append([*map(_one_line, names), *(cell.value for cell in cells)])
            lines.append([""] * labels + [cell.interval for cell in cells])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        layout = "  ".join(f"{{:{'<' if index < labels else '>'}{width}}}" for index, width in enumerate(widths))
        body = [layout.format(*line).rstrip() for line in lines if any(line)]
        blocks.append("\n".join([grid.title, _one_line(grid.note), "", *body]))
    return "\n\n".join([*blocks, _one_line(preface)])


def as_markdown(grids: Sequence[Grid], preface: str) -> str:
    blocks = [_markdown(preface)]
    for grid in grids:
        labels = len(grid.label_heads)
        lines = [[*map(_markdown, grid.label_heads + grid.heads)], ["---"] * labels + ["---:"] * len(grid.heads)]
        for names, cells in grid.rows:
            lines.append([*map(_markdown, names), *(f"{_markdown(c.value)} {c.interval}".rstrip() for c in cells)])
            if any(cell.paper for cell in cells):
                lines.append(["*paper*", *[""] * (labels - 1), *(cell.paper and f"*{cell.paper}*" for cell in cells)])
        blocks += [f"## {grid.title}", _markdown(grid.note), "\n".join(f"| {' | '.join(line)} |" for line in lines)]
    return "\n\n".join(blocks) + "\n"


def as_latex(grids: Sequence[Grid], preface: str) -> str:
    lines = [r"% Needs \usepackage{booktabs}.", f"% {_latex(preface)}"]
    for grid in grids:
        lines += [
            "",
            r"\begin{table*}",
            r"\centering\small\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{_latex(grid.title.split(': ')[-1].capitalize())}. {_latex(grid.note)}}}",  # LaTeX numbers it
            rf"\begin{{tabular}}{{{'l' * len(grid.label_heads)}{'r' * len(grid.heads)}}}",
            r"\toprule",
            " & ".join(map(_latex, grid.label_heads + grid.heads)) + r" \\",
            r"\midrule",
        ]
        for names, cells in grid.rows:
            lines.append(" & ".join(map(_latex, [*names, *(cell.value for cell in cells)])) + r" \\")
            lines.append(" & ".join([""] * len(names) + [rf"{{\tiny {cell.interval}}}" for cell in cells]) + r" \\")
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table*}"]
    return "\n".join(lines) + "\n"
