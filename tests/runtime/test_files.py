import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmunkad.errors import UserError
from mmunkad.runtime.files import atomic_path, clear, write_text
from mmunkad.runtime.listing import HIDDEN, LOOPS, OURS, UNREADABLE, list_files
from mmunkad.runtime.manifest import NAME


def texts(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*")}


def test_our_own_file_is_replaced_even_after_the_folder_is_copied(tmp_path):
    write_text(tmp_path / "a/x.json", "one")
    write_text(shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy) / "x.json", "two")
    assert texts(tmp_path / "b") == {"x.json": "two"}


def test_an_edit_is_seen_though_size_and_time_are_the_same(tmp_path):
    write_text(path := tmp_path / "x.json", "one")
    stat = path.stat()
    path.write_text("two")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    write_text(path, "new")
    assert texts(tmp_path) == {"x.json": "new", "x.old-1.json": "two"}
    assert list_files(tmp_path).files == []


@given(st.lists(st.tuples(st.sampled_from(["we write", "the user writes", "clear", "damage"]), st.sampled_from("ab"))))
def test_nothing_that_the_user_wrote_is_ever_lost(tmp_path_factory, steps):
    folder, users = tmp_path_factory.mktemp("out") / "x", set()
    for number, (step, name) in enumerate(steps):
        folder.mkdir(exist_ok=True)
        if step == "we write":
            write_text(folder / name, f"ours {number}")
            assert (folder / name).read_text() == f"ours {number}"
        elif step == "the user writes":
            users.discard(texts(folder).get(name))
            (folder / name).write_text(f"theirs {number}")
            users.add(f"theirs {number}")
        elif step == "clear":
            clear(folder)
        elif (folder / NAME).exists():
            os.truncate(folder / NAME, (folder / NAME).stat().st_size // 2)
        assert users <= set(texts(folder).values())


def test_clearing_leaves_no_trace_and_a_failed_write_changes_nothing(tmp_path):
    write_text(path := tmp_path / "out/x", "one")
    with pytest.raises(UserError, match="x: cannot be written"), atomic_path(path) as partial:
        partial.write_text("half")
        raise OSError("full")
    assert sorted(os.listdir(path.parent)) == [NAME, "x"] and path.read_text() == "one"
    assert clear(path.parent) == [] and not path.parent.exists()


def test_a_listing_follows_links_and_accounts_for_the_rest(tmp_path):
    root = tmp_path / "root"
    write_text(root / "ours.txt", "")
    for name in ("root/a.txt", "root/.b.txt", "root/._a.txt", "elsewhere/c.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for name, target in {"linked": "../elsewhere", "up": "..", "broken": "nowhere"}.items():
        (root / name).symlink_to(target)
    listing = list_files(root)
    assert listing.files == [root / "a.txt", root / "linked/c.txt"]
    names = {reason: [path.name for path in paths] for reason, paths in listing.passed_over.items()}
    assert names == {OURS: ["ours.txt"], HIDDEN: [".b.txt"], LOOPS: ["up"], UNREADABLE: ["broken"]}
