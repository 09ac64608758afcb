"""The files of `mmunkad compare`: the tables in three formats, and one HTML report."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from PIL import Image

from mmunkad.comparison.bootstrap import RESAMPLES, SEED
from mmunkad.comparison.diagnostics import Case
from mmunkad.comparison.scoring import Comparison, RunDetections, ScoredRule
from mmunkad.comparison.table_formats import UNDEFINED, Grid, as_latex, as_markdown, as_text, rule_title
from mmunkad.comparison.tables import build_tables, main_rows
from mmunkad.errors import UserError
from mmunkad.runtime.charts import Line, charts
from mmunkad.runtime.files import write_text
from mmunkad.runtime.images import read_image
from mmunkad.runtime.pages import data_uri, render
from mmunkad.structures.records import ImageSet

COLOURS = ("#555555", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#7b3fbf", "#56b4e9")
LISTED_CATEGORIES = 12
PREFACE = (
    f"Protocol unkad. Brackets hold 95% intervals from {RESAMPLES} bootstrap resamples of the test images; they leave "
    f"out the variation between trainings. {UNDEFINED} means not defined. The paper's figures are for ResNet-50, on "
    "VOC07 test and 4,952 COCO train images."
)


def write_comparison(runs: Sequence[RunDetections], out: Path) -> str:
    """Write `tables.json`, `tables.md`, `tables.tex` and `report.html` into `out`, and return the tables as text."""
    comparison = Comparison(runs)
    tables = build_tables(comparison)
    image_sets = {
        key: {"name": image_set.name, **comparison.truths[key].image_counts()}
        for key, image_set in comparison.tests.items()
    }
    record = {
        "protocol": "unkad",
        "bootstrap": {"resamples": RESAMPLES, "seed": SEED, "level": 0.95},
        "image_sets": image_sets,
        "open_set": comparison.open_set,
        "tables": {key: table.as_dict() for key, table in tables.items()},
    }
    grids = [Grid.of(table) for table in tables.values()]
    write_text(out / "tables.json", json.dumps(record, indent=1, allow_nan=False) + "\n")
    write_text(out / "tables.md", as_markdown(grids, PREFACE))
    write_text(out / "tables.tex", as_latex(grids, PREFACE))

    image_set = comparison.tests[comparison.open_set]
    by_run = {run.name: rows for run in runs if (rows := [row for row in main_rows(comparison) if row.run is run])}
    page = render(
        __package__,
        "report.html",
        preface=PREFACE,
        image_sets=image_sets.values(),
        open_set=image_set.name,
        grids=grids,
        **_charts(comparison, by_run),
        close_ups=[_close_up(comparison.best(rows), image_set) for rows in by_run.values()],
        rows=comparison.rows,
    )
    write_text(out / "report.html", page)
    return as_text(grids, PREFACE)


def _charts(comparison: Comparison, by_run: dict[str, list[ScoredRule]]) -> dict[str, Any]:
    rules = dict.fromkeys(row.rule.rule for rows in by_run.values() for row in rows)
    colours = dict(zip(rules, cycle(COLOURS)))

    def precision_recall(row: ScoredRule) -> list[Line]:
        figures, points = comparison.open_figures(row), row.diagnostics.precision_recall
        dot = (figures["U_recall"][0], figures["U_precision"][0])
        return [Line(rule_title(row.rule.rule), colours[row.rule.rule], points, dot)] if len(points) else []

    def wilderness(metric: str, rows: list[ScoredRule]) -> list[Line]:
        curves = {row.rule.rule: row.diagnostics.wilderness[metric] for row in rows if row.diagnostics.wilderness}
        return [Line(rule_title(rule), colours[rule], points) for rule, points in curves.items()]

    panels = {run: [line for row in rows for line in precision_recall(row)] for run, rows in by_run.items()}
    return {
        "precision_recall": charts("U-recall", "U-precision", panels),
        "wilderness": [
            charts("wilderness ratio", title, {run: wilderness(metric, rows) for run, rows in by_run.items()})
            for metric, title in {"WI_no_rej": "WI no rej.", "WI": "WI"}.items()
        ],
    }


def _close_up(row: ScoredRule, image_set: ImageSet) -> dict[str, Any]:
    """The wrong names and the pictures of one row."""
    classes = image_set.classes
    totals = Counter(category for category, _ in row.diagnostics.wrong_names.elements())
    objects = Counter(label for i in image_set.images for label in i.labels[~i.crowd & ~i.difficult].tolist())
    pairs = row.diagnostics.wrong_names.most_common()
    wrong_names = [
        {
            "category": classes[category],
            "count": count,
            "objects": objects[category],
            "names": [(classes[label], times) for (named, label), times in pairs if named == category],
        }
        for category, count in totals.most_common(LISTED_CATEGORIES)
    ]
    pictures = {kind: [_picture(case, image_set) for case in cases] for kind, cases in row.diagnostics.cases.items()}
    return {"run": row.run.name, "rule": rule_title(row.rule.rule), "wrong_names": wrong_names, "pictures": pictures}


def _picture(case: Case, image_set: ImageSet) -> dict[str, Any]:
    record = image_set.images[case.image]
    try:
        source, problem = data_uri(Image.fromarray(read_image(record.path))), None
    except UserError as error:  # the figures need no pixels, so a photo that has gone must not cost the report
        source, problem = None, str(error)
    return {
        "case": case,
        "record": record,
        "source": source,
        "problem": problem,
        "called": None if case.label is None else (*image_set.known, "unknown")[case.label],
        "category": None if case.category is None else image_set.classes[case.category],
    }
