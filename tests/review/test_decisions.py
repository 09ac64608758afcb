from concurrent.futures import ThreadPoolExecutor

import pytest
from exports import contents
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_review import HOSTILE, discovered

from mmunkad.cli.main import main
from mmunkad.datasets.task import read_data_set
from mmunkad.errors import UserError
from mmunkad.review.server import make_app
from mmunkad.review.session import Review

AT_FIRST = {"group:1": {0, 1, 2, 3, 4, 5}, "group:2": {6, 7}, "missed:cat": {8, 9}, "loose:": {10, 11}}


@pytest.fixture
def review(tmp_path):
    return Review(discovered(tmp_path))


def piles(review):
    return {key: set(rows.tolist()) for key, rows in review.board().piles.values()}


def undo(review):
    review.board()
    review.decide({"action": "undo", "version": review.log.lines})


def test_the_most_useful_group_comes_first_and_its_odd_ones_last(review):
    assert list(piles(review).items()) == list(AT_FIRST.items())
    assert review.board().piles["group:1"].rows.tolist() == [0, 1, 2, 3, 4, 5]


def test_split_merge_and_name_by_hand(review):
    review.decide({"action": "split", "boxes": [0, 1, 2, 3, 4, 5]})
    assert piles(review) == AT_FIRST | {"group:1": {0, 1, 2, 3}, "group:3": {4, 5}}
    review.decide({"action": "move", "boxes": [6, 7], "group": "group:3"})
    review.decide({"action": "name", "boxes": [0, 1], "name": " fox "})
    assert list(piles(review).items()) == [
        ("like:fox", {2, 3, 10}),
        ("group:3", {4, 5, 6, 7}),
        ("group:1", {2, 3}),
        ("missed:cat", {8, 9}),
        ("loose:", {10, 11}),
        ("named:fox", {0, 1}),
    ]


@pytest.mark.parametrize(
    ("asked", "problem"),
    [
        ({"action": "name", "boxes": [0], "name": "Cat"}, 'differs from the class "cat"'),
        ({"action": "name", "boxes": [0], "name": "per son"}, 'differs from the class "person"'),
        ({"action": "name", "boxes": [0], "name": "a\nb"}, "one line"),
        ({"action": "name", "boxes": [0], "name": "Unknown"}, "already"),
        ({"action": "reject", "boxes": [12]}, "Choose some boxes"),
        ({"action": "reject", "boxes": [0, 6], "pile": "group:1"}, "Another tab"),
        ({"action": "correct", "boxes": [0], "corners": [200, 0, 300, 9]}, "one pixel"),
        ({"action": "correct", "boxes": [0], "corners": [0, 0, float("nan"), 9]}, "one pixel"),
        ({"action": "move", "boxes": [0], "group": "group:9"}, "cannot be done"),
        ({"action": "undo", "version": 7}, "Another tab"),
    ],
)
def test_a_refused_decision_changes_nothing(review, asked, problem):
    with pytest.raises(UserError, match=problem):
        review.decide(asked)
    assert piles(Review(review.folder)) == AT_FIRST


DECISIONS = st.fixed_dictionaries(
    {
        "action": st.sampled_from(["name", "reject", "reopen", "move", "split"]),
        "boxes": st.lists(st.integers(0, 11), min_size=2, unique=True),
        "name": st.sampled_from(["cat", "fox"]),
    }
)


@settings(max_examples=20)
@given(st.lists(DECISIONS, max_size=6))
def test_each_box_is_in_one_pile_and_each_undo_goes_one_step_back(tmp_path_factory, decisions):
    review, history = Review(discovered(tmp_path_factory.mktemp("review"))), []
    for decision in decisions:
        history.append(piles(review))
        review.decide(decision)
        assert sorted(row for key, rows in piles(review).items() if key[:5] != "like:" for row in rows) == list(
            range(12)
        )
    assert piles(Review(review.folder)) == piles(review)
    for earlier in reversed(history):
        undo(review)
        assert piles(review) == earlier


def test_two_servers_and_a_cut_off_line_lose_nothing(review):
    review.decide({"action": "reject", "boxes": [0]})
    with review.log.path.open("ab") as file:
        file.write(b'\n{"format": 1, "findings": "')
    servers = [review, Review(review.folder)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: servers[row % 2].decide({"action": "reject", "boxes": [row]}), range(1, 12)))
    assert piles(Review(review.folder)) == piles(review) == {"rejected:": set(range(12))}


def test_decisions_are_never_applied_to_other_boxes(review, tmp_path):
    review.decide({"action": "reject", "boxes": [0]})
    with pytest.raises(SystemExit, match="holds the decisions of a review"):
        main(["discover", review.origin.data, "--out", str(review.folder)])
    discovered(tmp_path, copies=2)
    with pytest.raises(UserError, match="is about other boxes"):
        Review(review.folder)


def test_the_written_data_and_the_examples_hold_the_named_boxes(review, tmp_path):
    with pytest.raises(SystemExit, match="no box has been named"):
        main(["review", str(review.folder), "--write", str(tmp_path / "new")])
    review.decide({"action": "name", "boxes": [1, 2], "name": "fox"})
    review.decide({"action": "name", "boxes": [9], "name": "cat"})
    review.decide({"action": "correct", "boxes": [2], "corners": [1, 2, 300, 40]})
    review.decide({"action": "reject", "boxes": [3]})
    main(["review", str(review.folder), "--write", str(tmp_path / "new"), "--format", "yolo"])
    cat, dog, fox, missed = (
        ("cat", 10, 5, 40, 25),
        ("dog", 50, 0, 100, 50),
        ("fox", 7, 30, 27, 48),
        ("cat", 63, 30, 83, 48),
    )
    corrected = ("fox", 1, 2, 100, 40)
    assert contents(read_data_set(tmp_path / "new").images) == {
        HOSTILE: [],
        "a": [cat, dog, fox, missed],
        "b b": [("dog", 0, 10, 20, 30), corrected],
        "empty": [],
    }
    assert contents(review.examples()) == {"a": [cat, fox, missed], "b b": [corrected]}


def test_only_the_page_itself_is_served(review):
    client, decision = make_app(review, "secret").test_client(), {"action": "reject", "boxes": [0]}
    assert client.get("/secret/crop/0").mimetype == "image/jpeg"
    for path in (
        "/",
        "/overview",
        "/other/crop/0",
        "/secret/crop/12",
        "/secret/photo/../decisions.jsonl",
        "/secret/static/../server.py",
    ):
        assert client.get(path).status_code == 404
    assert client.get("/secret/overview", headers={"Host": "rebound.example"}).status_code == 400
    assert client.post("/secret/decide", json=decision, headers={"Origin": "http://localhost:1"}).status_code == 403
    assert client.post("/secret/decide", data='{"action": "reject", "boxes": [0]}').status_code == 415
    assert piles(review) == AT_FIRST
    assert client.post("/secret/decide", json=decision, headers={"Origin": "http://localhost"}).status_code == 200
    assert piles(review)["rejected:"] == {0}
