import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from made_up import (
    CAT,
    DOG,
    UNKNOWN,
    ZEBRA,
    A,
    B,
    C,
    detections,
    image,
    image_set,
    noisy_detections,
    random_set,
)
from PIL import Image

from mmunkad.comparison.bootstrap import resample
from mmunkad.comparison.halves import half, half_indices
from mmunkad.comparison.report import write_comparison
from mmunkad.comparison.scoring import Comparison, RuleDetections, RunDetections
from mmunkad.errors import UserError
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.protocols import evaluate
from mmunkad.evaluation.truth import Truth

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TESTS = {"closed": image_set(*random_set(0).images[::3]), "wr1": random_set(1), "coco": random_set(2)}
FILES = ("tables.json", "tables.md", "tables.tex", "report.html")


def run(name, method, rules, tests=TESTS):
    made = []
    for seed, rule in enumerate(rules):
        found = {key: noisy_detections(tests[key], seed) for key in (["wr1"] if rule == "odin" else tests)}
        made.append(RuleDetections(rule, found, np.float32(0.5), 0.05))
    objectness = {key: np.tile([[1.8, 2], [1.5, 3]], (len(images.images), 1, 1)) for key, images in tests.items()}
    return RunDetections(name, method, tests, made, objectness)


RUNS = [
    run("base", "standard", ["none", "msp", "odin"]),
    run("ours", "UNKAD", ["none", "direct", "direct_class_only", "direct_objectness_only"]),
]


def compare(runs, out):
    text = write_comparison(runs, out)
    return text, json.loads((out / "tables.json").read_text())["tables"]


def one_set(images, **rules):
    made = [RuleDetections(rule, {"test": found}, None, 0.05) for rule, found in rules.items()]
    return [RunDetections("base", "standard", {"test": images}, made)]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    out = tmp_path_factory.mktemp("comparison")
    return out, *compare(RUNS, out)


def test_table1_holds_the_figures_of_evaluate(written):
    _, text, tables = written
    rows = tables["table1"]["rows"]
    assert [row["rule"] for row in rows] == ["none", "msp", "odin", "none", "direct"]
    for row, rule in zip(rows, [*RUNS[0].rules, *RUNS[1].rules[:2]], strict=True):
        expected = evaluate(TESTS["wr1"], rule.detections["wr1"]).metrics
        if rule.rule != "odin":
            expected["mAP"] = evaluate(TESTS["closed"], rule.detections["closed"]).metrics["mAP"]
        for name in ("mAP", "WI_no_rej", "WI", "U_recall", "U_precision", "U_F1", "U_AP"):
            assert row[name]["low"] < row[name]["value"] == pytest.approx(expected[name])
            assert row[name]["value"] <= row[name]["high"]
    assert rows[2]["mAP_set"] == "wr1" and f"{rows[2]['mAP']['value']:.2f}*" in text
    assert rows[4]["paper"]["U_F1"] == 3.67


def test_the_other_tables(written):
    tables, direct = written[2], RUNS[1].rules[1].detections["coco"]
    assert [row["paper"]["U_F1"] for row in tables["table2"]["rows"]] == [3.46, 3.41, 3.67]
    objectness = tables["table3"]["rows"][0]
    assert (objectness["AVG_obj_known"]["value"], objectness["AVG_obj_unknown"]["high"]) == pytest.approx((0.9, 0.5))
    assert tables["coco"]["rows"][-1]["A_OSE"]["value"] == evaluate(TESTS["coco"], direct).metrics["A_OSE"]
    odd = evaluate(half(TESTS["coco"], "odd"), direct.on_images(half_indices(TESTS["coco"], "odd")))
    assert tables["coco_halves"]["rows"][-1]["U_AP_odd"]["value"] == pytest.approx(odd.metrics["U_AP"])


def test_equal_detections_differ_by_exactly_nothing(written):
    same, other = written[2]["gains"]["rows"]
    assert (same["against"], same["U_F1"]) == ("none", {"value": 0, "low": 0, "high": 0})
    assert other["against"] == max(written[2]["table1"]["rows"][:3], key=lambda row: row["U_F1"]["value"])["rule"]


def test_the_files_are_the_same_every_time(written, tmp_path):
    write_comparison(RUNS, tmp_path)
    assert [name for name in FILES if (tmp_path / name).read_bytes() != (written[0] / name).read_bytes()] == []


def test_a_resample_equals_the_set_with_its_images_repeated():
    images, found = TESTS["wr1"], RUNS[0].rules[0].detections["wr1"]
    row = Comparison(one_set(images, none=found)).rows[0]
    drawn = np.repeat(np.arange(len(images.images)), resample(Truth.of(images))[:, 1].astype(int))
    repeated = replace(images, images=tuple(replace(images.images[i], name=str(n)) for n, i in enumerate(drawn)))
    parts = [found[found.images == index] for index in drawn]
    result = evaluate(repeated, Detections.from_images([(d.boxes, d.scores, d.labels, d.kept) for d in parts]))
    figures = {"mAP": row.mean_ap, **row.figures["test", "all"]}
    assert {name: figure[1] for name, figure in figures.items()} == pytest.approx(
        {k: result.metrics[k] for k in figures}
    )
    assert result.image_counts == Truth.of(images).image_counts() | {"images_with_no_detection": 0}


def test_halves_keep_the_wilderness_ratio_and_share_no_image():
    closed = [image(f"voc{index}", closed=True, image_id=str(index)) for index in range(5)]
    images = image_set(*closed, *(image(f"coco{index}", image_id=index) for index in (2, 3, 4, 6, 9)))
    assert [record.name for record in half(images, "even").images] == [
        "voc0",
        "voc1",
        "voc2",
        "coco2",
        "coco4",
        "coco6",
    ]
    assert [record.name for record in half(images, "odd").images] == ["voc3", "voc4", "coco3", "coco9"]


def test_equal_recall_is_the_lowest_operating_point_but_energys(tmp_path):
    images = image_set(image("c", [(A, CAT), (B, DOG), (C, DOG)], closed=True), image("w", [(A, ZEBRA)]))
    hits = [(0, A, 0.9, CAT), (0, B, 0.6, DOG), (0, C, 0.3, DOG)]
    wrong = [(1, A, 0.95, CAT), (1, B, 0.7, DOG), (1, C, 0.4, DOG)]
    msp = detections(*hits[:2], (*hits[2], False), *wrong[1:])
    table = compare(one_set(images, none=detections(*hits, *wrong), msp=msp, energy=detections(hits[0])), tmp_path)[1]
    assert table["equal_recall"]["known_recall"] == pytest.approx(200 / 3)
    assert [row["wild_detections"]["value"] for row in table["equal_recall"]["rows"]] == [2, 1, None]
    assert table["equal_recall"]["rows"][1]["share_of_baseline"]["value"] == 50


def test_diagnostics_sort_out_hits_errors_and_misses():
    images = image_set(image("c", [(A, CAT)], closed=True), image("w", [(A, ZEBRA), (B, ZEBRA), (C, ZEBRA)]))
    found = detections((0, A, 0.9, CAT), (0, B, 0.5, UNKNOWN), (1, A, 0.8, UNKNOWN), (1, B, 0.7, DOG), (1, B, 0.6, CAT))
    diagnostics = Comparison(one_set(images, msp=found)).rows[0].diagnostics
    assert diagnostics.wrong_names == {(ZEBRA, DOG): 1}
    assert diagnostics.wilderness["WI_no_rej"].tolist() == [[0, 0], [1, 200]]
    scores = {kind: [case.score for case in cases] for kind, cases in diagnostics.cases.items()}
    assert scores == {"hits": [0.8], "wrong_names": [0.7], "false_alarms": [0.5], "misses": [None]}
    assert tuple(diagnostics.cases["misses"][0].object_box) == C


@pytest.mark.parametrize("record", [image("a", [(A, CAT)], closed=True), image("a", [(A, ZEBRA)]), image("a")])
def test_no_detections_still_give_a_report(tmp_path, record):
    text, tables = compare(one_set(image_set(record), none=detections()), tmp_path)
    assert tables["table1"]["rows"][0]["U_precision"] == {"value": None, "low": None, "high": None}
    assert "n/a" in text and "No rule found" in (tmp_path / "report.html").read_text(encoding="utf-8")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_users_names_stay_text_and_the_page_needs_no_other_file(tmp_path):
    name = '<blink>"a|b" & 5% _c_ $\\input{d}'
    Image.new("RGB", (100, 100)).save(tmp_path / "photo.png")
    images = random_set(0, classes=tuple(f"{name}{index}" for index in range(4)))
    records = tuple(replace(record, name=name + record.name, path=tmp_path / "photo.png") for record in images.images)
    write_comparison([run(name, name, [name], {"test": replace(images, name=name, images=records)})], tmp_path)
    _, markdown, latex, html = ((tmp_path / file).read_text(encoding="utf-8") for file in FILES)
    page = Page(html)
    assert "blink" not in page.tags and f"{name}2" in page.text and f"{name}00" in page.text
    assert {link.split(",")[0] for link in page.links if link[0] != "#"} == {
        "data:image/jpeg;base64",
        "data:image/svg+xml;base64",
    }
    assert r'| \<blink\>"a\|b" \& 5% \_c\_ \$\\input{d} |' in markdown and "<blink" not in markdown.replace(r"\<", "")
    assert r"\& 5\% \_c\_ \$\textbackslash{}input\{d\} &" in latex and not re.search(r"\\input|<", latex)


def test_a_photo_that_has_gone_is_named_in_the_report(written):
    assert ".jpg: no such image file" in (written[0] / "report.html").read_text(encoding="utf-8")


def with_wr1(images):
    return [RUNS[0], replace(RUNS[1], tests=TESTS | {"wr1": images})]


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ([], "nothing to compare"),
        ([RUNS[0], RUNS[0]], '2 runs are named "base"'),
        ([RUNS[0], replace(RUNS[1], tests={"wr1": TESTS["wr1"]})], '"ours" has the test sets wr1, but'),
        (with_wr1(random_set(1, count=29)), '"base" and "ours" have different images in "wr1"'),
        (with_wr1(random_set(5)), "different annotations"),
        (with_wr1(replace(TESTS["wr1"], num_known=1)), "different classes"),
        ([replace(RUNS[0], rules=[RuleDetections("msp", {}, None, 0.05)])], 'detections on "wr1"'),
    ],
)
def test_runs_that_cannot_be_compared_are_refused(tmp_path, runs, message):
    with pytest.raises(UserError, match=message):
        write_comparison(runs, tmp_path / "out")
    assert not (tmp_path / "out").exists()
