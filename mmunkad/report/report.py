"""The report that ends a training on the user's own data."""

import json
from pathlib import Path

from mmunkad.checkpoints.run_directory import METRICS
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.truth import Truth
from mmunkad.report.page import write_page
from mmunkad.report.table import ClassTable
from mmunkad.runtime.files import write_text
from mmunkad.structures.records import ImageSet

PAGE = "report.html"


def write_report(images: ImageSet, detections: Detections, run_dir: Path) -> str:
    """Write the page, and add COCO's AP to the run's `metrics.json`. Returns the text to show."""
    matching = Matching(Truth.of(images), detections)
    table, metrics = ClassTable.of(images, matching), json.loads((run_dir / METRICS).read_bytes())
    metrics["results"] = [result | table.means() for result in metrics["results"]]
    write_text(run_dir / METRICS, json.dumps(metrics, indent=1))
    write_page(table, matching, run_dir / PAGE)
    return f"{table}\nThe curves and the worst mistakes are in {run_dir / PAGE}"
