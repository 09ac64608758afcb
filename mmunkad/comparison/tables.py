"""The tables of a comparison, free of any output format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mmunkad.comparison.bootstrap import Estimate
from mmunkad.comparison.halves import PARITY
from mmunkad.comparison.paper import PAPER
from mmunkad.comparison.scoring import HALVED_SETS, Comparison, ScoredRule
from mmunkad.evaluation.curves import ratio

ABLATIONS = ("direct_class_only", "direct_objectness_only")


@dataclass(frozen=True)
class Row:
    run: str
    method: str
    rule: str | None
    cells: dict[str, Estimate]  # by column
    details: dict[str, Any] = field(default_factory=dict)
    starred: tuple[str, ...] = ()  # the columns that the table's note qualifies
    paper: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    rows: list[Row]
    details: dict[str, Any] = field(default_factory=dict)

    def as_dict(self) -> dict[str, Any]:
        rows = [
            {"run": row.run, "method": row.method, "rule": row.rule, **row.details}
            | {column: cell._asdict() for column, cell in row.cells.items()}
            | ({"paper": row.paper} if row.paper else {})
            for row in self.rows
        ]
        return {"title": self.title, "note": self.note, **self.details, "rows": rows}


def main_rows(comparison: Comparison) -> list[ScoredRule]:
    return [row for row in comparison.rows if row.rule.rule not in ABLATIONS]


def build_tables(comparison: Comparison) -> dict[str, Table]:
    """Every table that has a row, by its key in `tables.json`."""
    tables = {
        "table1": _table1(comparison),
        "table2": _table2(comparison),
        "table3": _table3(comparison),
        "gains": _gains(comparison),
        "equal_recall": _equal_recall(comparison),
        "coco": _coco(comparison),
        **{f"{key}_halves": _halves(comparison, key) for key in HALVED_SETS},
    }
    for key, printed in PAPER.items():
        rows = [replace(row, paper=printed.get((row.method, row.rule), {})) for row in tables[key].rows]
        tables[key] = replace(tables[key], rows=rows)
    return {key: table for key, table in tables.items() if table.rows}


def _row(scored: ScoredRule, figures: Mapping[str, np.ndarray], columns: Sequence[str] = (), **details: Any) -> Row:
    cells = {column: Estimate.of(figures[column]) for column in columns or figures}
    return Row(scored.run.name, scored.run.method, scored.rule.rule, cells, details)


def _table1(comparison: Comparison) -> Table:
    map_set = "closed" if "closed" in comparison.tests else comparison.open_set
    columns, rows = ("mAP", "WI_no_rej", "WI", "U_recall", "U_precision", "U_F1", "U_AP"), []
    for scored in main_rows(comparison):
        rule, figures = scored.rule, {"mAP": scored.mean_ap, **comparison.open_figures(scored)}
        details = {
            "threshold": None if rule.threshold is None else float(rule.threshold),
            "score_thr": float(rule.score_thr),
            "mAP_set": scored.map_set,
            "counts": {name: int(figure[0]) for name, figure in figures.items() if figure.dtype.kind == "i"},
        }
        row = _row(scored, figures, columns, **details)
        rows.append(row if scored.map_set == map_set else replace(row, starred=("mAP",)))
    name = comparison.tests[comparison.open_set].name
    note = f"mAP is on {comparison.tests[map_set].name}; the other columns are on {name}."
    if any(row.starred for row in rows):
        note += f" * Scored on {name} alone: this mAP is on fewer images than the others."
    return Table("Table 1: training methods and rejection rules", note, rows)


def _table2(comparison: Comparison) -> Table:
    rows = [
        _row(scored, comparison.open_figures(scored), ("U_recall", "U_precision", "U_F1"))
        for run in comparison.runs
        if any(rule.rule in ABLATIONS for rule in run.rules)
        for name in (*ABLATIONS, "direct")
        for scored in comparison.rows
        if scored.run is run and scored.rule.rule == name
    ]
    note = f"On {comparison.tests[comparison.open_set].name}."
    return Table("Table 2: the two halves of direct prediction", note, rows)


def _table3(comparison: Comparison) -> Table:
    key, rows = comparison.open_set, []
    for run in comparison.runs:
        if key in run.objectness:
            sums = np.tensordot(run.objectness[key].astype(np.float64), comparison.weights[key, "all"], (0, 0))
            known, unknown = map(Estimate.of, ratio(sums[:, 0], sums[:, 1]))
            rows.append(Row(run.name, run.method, None, {"AVG_obj_known": known, "AVG_obj_unknown": unknown}))
    note = f"Mean objectness probability of the foreground proposals on {comparison.tests[key].name}."
    return Table("Table 3: objectness of known and unknown objects", note, rows)


def _baseline(comparison: Comparison) -> list[ScoredRule]:
    """The rows of the first run with standard training."""
    run = next((run for run in comparison.runs if run.method == "standard"), None)
    return [row for row in main_rows(comparison) if row.run is run]


def _gains(comparison: Comparison) -> Table:
    baseline, rows = _baseline(comparison), []
    for scored in main_rows(comparison):
        if baseline and scored not in baseline:
            other = next((row for row in baseline if row.rule.rule == scored.rule.rule), comparison.best(baseline))
            ours, theirs = comparison.open_figures(scored), comparison.open_figures(other)
            gains = {"mAP": scored.mean_ap - other.mean_ap if scored.map_set == other.map_set else np.array([np.nan])}
            gains |= {name: ours[name] - theirs[name] for name in ("WI_no_rej", "U_F1", "U_AP")}
            rows.append(_row(scored, gains, against=other.rule.rule))
    note = (
        f"Each row minus {baseline[0].run.name if baseline else ''} with the same rule, or else with its rule of "
        "highest U-F1, on the same resamples. An interval that holds 0 cannot be told from the luck of the test images."
    )
    return Table("Paired differences from standard training", note, rows)


def _equal_recall(comparison: Comparison) -> Table:
    title, key, scored = "Wrong names at equal known recall", comparison.open_set, main_rows(comparison)
    if not scored or not comparison.truths[key].wild.any():
        return Table(title, "", [])
    # The plain energy rule rejects so many known objects that its recall would tell nothing about the other rows.
    figures = [comparison.open_figures(row) for row in [row for row in scored if row.rule.rule != "energy"] or scored]
    hits = np.min([figure["TP_c"] for figure in figures], axis=0)
    recall = Estimate.of(100 * ratio(hits, figures[0]["known_objects"])).value
    counts = {row: row.known_ranking.wild_detections(hits, comparison.weights[key, "all"]) for row in scored}
    unrejected = next((row for row in _baseline(comparison) if row.rule.rule == "none"), None)
    rows = []
    for row, count in counts.items():
        share = {"share_of_baseline": 100 * ratio(count, counts[unrejected])} if unrejected else {}
        rows.append(_row(row, {"wild_detections": count, **share}))
    note = (
        f"Known-labelled detections on the wild images of {comparison.tests[key].name}, with each row's score "
        f"threshold set for a known recall of {recall or 0:.1f}%: the highest that every row, plain energy aside, "
        "reaches at its operating point. A row that never reaches it has no figure."
    )
    if unrejected:
        note += f" The baseline is {unrejected.run.name} with no rule."
    return Table(title, note, rows, {"known_recall": recall})


def _coco(comparison: Comparison) -> Table:
    rows = [
        _row(scored, scored.figures["coco", "all"], ("U_AP", "U_recall_100", "A_OSE"))
        for scored in main_rows(comparison)
        if ("coco", "all") in scored.figures
    ]
    return Table("Cluttered scenes", f"On {comparison.tests['coco'].name}." if rows else "", rows)


def _halves(comparison: Comparison, key: str) -> Table:
    columns = [(name, which) for name in ("U_F1", "U_AP", "U_recall_100") for which in PARITY]
    rows = [
        _row(scored, {f"{name}_{which}": scored.figures[key, which][name] for name, which in columns})
        for scored in main_rows(comparison)
        if (key, "even") in scored.figures
    ]
    if not rows:
        return Table("", "", rows)
    even, odd = (int(comparison.weights[key, which][:, 0].sum()) for which in PARITY)
    note = f"On {comparison.tests[key].name}, split by COCO image id: {even} images in the even half, {odd} in the odd."
    return Table(f"Even and odd halves of {key}", note, rows)
