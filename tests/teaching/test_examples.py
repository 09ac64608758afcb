import json

import pytest
from exports import ALL, TRAIN, VAL, as_coco, as_yolo, coco, contents, pictures, put

from mmunkad.errors import UserError
from mmunkad.teaching import examples
from mmunkad.teaching.examples import read_examples, with_model_classes


def test_with_no_splits_every_box_is_learnt_under_the_models_labels(tmp_path):
    images = with_model_classes(read_examples(as_yolo(tmp_path, ALL)), ["bird", "dog"])
    assert images.known == ("bird", "dog", "cat")
    assert {stem: len(own) for stem, own in contents(images).items()} == {s: len(b) for s, b in ALL.items() if b}


def test_a_validation_split_is_not_learnt_unless_it_is_all_there_is(tmp_path):
    for split, data in (("val", VAL), ("train", TRAIN)):
        pictures(tmp_path / split, data)
        put(tmp_path / f"{split}.json", json.dumps(coco(data)))
        assert contents(read_examples(tmp_path)).keys() == data.keys()


def test_too_few_and_too_many(tmp_path, monkeypatch):
    images = read_examples(as_coco(tmp_path, ALL))
    with pytest.raises(UserError, match="has no box to learn from"):
        with_model_classes(examples.subset(images, "none", {"empty.jpg"}), ["bird"])
    monkeypatch.setattr(examples, "MOST_IMAGES", 2)
    with pytest.raises(UserError, match="train --from"):
        with_model_classes(images, ["bird"])
