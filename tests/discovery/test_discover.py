import json
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO

from mmunkad.cli.main import main
from mmunkad.datasets.task import load_task
from mmunkad.discovery import grouping

pytestmark = pytest.mark.integration


def test_groups_by_hand(monkeypatch):
    monkeypatch.setattr(grouping, "CLUSTERED", 7)
    embeddings = np.eye(4)[[0, 1, 0, 1, 0, 1, 2, 1, 3]]  # the last two only join groups that are there
    assert grouping.group_by_appearance(embeddings).tolist() == [1, 0, 1, 0, 1, 0, -1, 0, -1]
    assert grouping.group_by_appearance(embeddings[:0]).tolist() == []
    assert grouping.nearest_class(np.eye(4)[[1, 2]], {5: np.eye(4)[[1] * 4], 6: np.eye(4)[[2]]}).tolist() == [5, -1]


def test_discover_adds_to_a_copy_and_keeps_text_as_text(data, tmp_path):
    folder, name = shutil.copytree(data, tmp_path / "shapes"), '<b>мяч "球"</b>'
    coco = json.loads((folder / "train.json").read_text())
    coco["categories"][0]["name"] = name
    removed = [box for box in coco["annotations"] if box["category_id"] == 1][::2]
    coco["annotations"] = [box for box in coco["annotations"] if box not in removed]
    (folder / "train.json").write_text(json.dumps(coco))
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    main(["discover", str(folder / "train.json"), "--false-alarms", "2", "--out", str(tmp_path / "out")])
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before

    found = COCO(tmp_path / "out/discovered.json")
    proposed = [box for box in found.anns.values() if box.get("proposed")]
    assert len(found.anns) - len(proposed) == len(coco["annotations"])
    missed = {box["image_id"] for box in proposed if found.cats[box["category_id"]]["name"] == name}
    assert len(missed & {box["image_id"] for box in removed}) >= len(removed) / 3
    assert any(found.cats[box["category_id"]]["name"].startswith("unknown") for box in proposed)
    page = (tmp_path / "out/gallery.html").read_text("utf-8")
    assert "&lt;b&gt;мяч" in page and "<b>" not in page
    with pytest.raises(SystemExit, match="outside"):
        main(["discover", str(folder), "--out", str(folder / "out")])


def test_edits_survive_a_second_discovery(data, tmp_path):
    command = ["discover", str(data / "test.json"), "--out", str(tmp_path)]
    main(command)
    edited = (tmp_path / "discovered.json").read_text().replace("unknown (no group)", "stars")
    (tmp_path / "discovered.json").write_text(edited)
    main(command)
    assert "stars" in edited and (tmp_path / "discovered.old-1.json").read_text() == edited


def test_discovered_json_is_a_data_set_where_it_lies(data, tmp_path, capsys):
    main(["discover", str(data), "--known", "ball,crate", "--false-alarms", "2", "--out", str(tmp_path)])
    path = tmp_path / "discovered.json"
    path.write_text(path.read_text().replace('"unknown group 1"', '"tent"'))
    coco = json.loads(path.read_text())
    coco["annotations"][-1]["category_id"] = coco["categories"][-1]["id"]  # one box stays in a group with no name
    path.write_text(json.dumps(coco))
    main(["check", str(path)])
    assert "have no name yet were left out" in "".join(capsys.readouterr())
    task, original = load_task(path=path), load_task(path=data)
    assert task.train.classes == ("ball", "crate", "tent")
    assert any((image.labels == 2).any() for image in task.train.images)
    for found, wanted in ((task.train, original.train), (task.tests["test"], original.tests["test"])):
        assert [image.path for image in found.images] == [image.path for image in wanted.images]
