"""The page in a real browser, against the real command."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from made_up_review import HOSTILE, discovered

from mmunkad.review.session import Review

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which(os.environ.get("MMUNKAD_BROWSER", "chromium"))):
        assert "MMUNKAD_BROWSER" not in os.environ, "MMUNKAD_BROWSER names no program"
        pytest.skip("needs Chromium, on PATH or in MMUNKAD_BROWSER")
    with playwright.sync_playwright() as driver:
        expect.set_options(timeout=30_000)
        yield driver.chromium.launch(executable_path=program)


@contextmanager
def served(folder):
    """The page's link. The server ends by being killed."""
    command = [sys.executable, "-m", "mmunkad", "review", str(folder), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/\S+", server.stdout.readline())[0]
        finally:
            server.kill()


@pytest.fixture
def visit(browser):
    """Opens a tab. No script may fail, and no request may go elsewhere."""
    faults, context = [], browser.new_context(viewport={"width": 1400, "height": 800})

    def tab(link):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith((link, "data:")) or faults.append(request.url))
        page.goto(link)
        expect(page.locator(".crop").first).to_be_visible()
        return page

    yield tab
    context.close()
    assert not faults


def expect_piles(page, *piles):
    expect(page.locator("nav .pile")).to_have_text(list(piles))


def test_by_mouse(visit, tmp_path):
    with served(folder := discovered(tmp_path)) as link:
        page = visit(link)
        expect_piles(page, "Group 16", "Group 22", "Missed cat2", "In no group2")
        expect(page.locator("#file")).to_have_text(f"{HOSTILE}.jpg")
        page.locator("#crop-4").click()
        page.locator("#crop-5").click()
        page.get_by_role("button", name="Merge").click()
        page.locator("#targets").get_by_text("Group 2").click()
        expect_piles(page, "Group 14", "Group 24", "Missed cat2", "In no group2")

        page.get_by_label("Class name").fill(HOSTILE)
        page.get_by_role("button", name="Name", exact=True).click()
        expect_piles(page, f"Like {HOSTILE}1", "Group 24", "Missed cat2", "In no group2", f"{HOSTILE}4")
        assert page.title() == "mmunkad review" and not page.locator("img[src=x]").count()

        page.get_by_role("button", name="Missed cat").click()
        expect(page.get_by_label("Left")).to_have_value("56")
        photo = page.locator("#pixels").bounding_box()
        page.locator("#handles circle").first.hover()
        page.mouse.down()
        page.mouse.move(photo["x"] + 0.4 * photo["width"], photo["y"] + 0.2 * photo["height"], steps=3)
        page.mouse.up()
        expect(page.locator("#message")).to_have_text("Box corrected")
        page.get_by_role("button", name="Accept").click()
        expect(page.locator("#decided")).to_have_text("6 of 12 boxes decided")

        page.get_by_role("button", name="Write data set").click()
        page.get_by_role("button", name="Write", exact=True).click()
        expect(page.locator("#job-body")).to_contain_text("6 boxes added, as COCO JSON")
    written = json.loads((folder / "dataset/boxes.json").read_text())
    assert [category["name"] for category in written["categories"]] == ["cat", "dog", HOSTILE]
    assert pytest.approx([40, 10, 36, 38], abs=0.5) in [box["bbox"] for box in written["annotations"]]


def test_by_keyboard_in_two_tabs_with_a_killed_server(visit, tmp_path):
    def press(*keys, then):
        for key in keys:
            page.keyboard.press(key)
        expect_piles(page, *then)

    with served(folder := discovered(tmp_path)) as link:
        other, page = visit(link), visit(link)
        press("s", then=["Group 14", "Group 32", "Group 22", "Missed cat2", "In no group2"])
        press("ArrowRight", "Space", "t", then=["Group 13", "Group 32", "Group 22", "Missed cat2", "In no group3"])
        press("j", "x", then=["Group 13", "Group 22", "Missed cat2", "In no group3", "Rejected2"])
        press("Control+z", then=["Group 13", "Group 32", "Group 22", "Missed cat2", "In no group3"])
        press("n", *"owl", "Enter", then=["Like owl2", "Group 13", "Group 32", "Missed cat2", "In no group3", "owl2"])
        at_last = ["Group 13", "Missed cat2", "In no group3", "owl4"]
        press("k", "k", "k", "a", then=at_last)
        expect(page.get_by_label("Left")).to_have_value("0")
        press("e", "Control+a", "5", "Enter", then=at_last)
        expect(page.locator("#message")).to_have_text("Box corrected")
        expect_piles(other, *at_last)
    expect(page.locator("#message")).to_contain_text("The server has stopped")
    assert Review(folder).board().corners[0].tolist() == [5, 30, 20, 48]
    with served(folder) as link:
        expect_piles(visit(link), *at_last)


def test_a_large_group_is_shown_in_parts_and_decided_whole(visit, tmp_path):
    with served(discovered(tmp_path, copies=2000)) as link:
        page = visit(link)
        expect(page.locator(".crop")).to_have_count(120)
        page.locator(".crop").last.scroll_into_view_if_needed()
        expect(page.locator(".crop")).to_have_count(240)
        page.keyboard.press("x")
        expect(page.locator("#decided")).to_have_text("12,000 of 24,000 boxes decided")


@pytest.mark.integration
def test_the_teach_button_and_its_command(visit, tmp_path):
    with served(folder := discovered(tmp_path)) as link:
        page = visit(link)
        expect(page.get_by_role("button", name="Teach")).to_be_disabled()
        page.get_by_label("Class name").fill(HOSTILE)
        page.get_by_role("button", name="Name", exact=True).click()
        page.get_by_role("button", name="Teach").click()
        expect(page.locator("#job-body progress[max]")).to_be_visible(timeout=120_000)
        expect(page.locator("#job-title")).to_have_text("Taught", timeout=120_000)
        expect(page.locator("#job-body td").first).to_have_text(HOSTILE)
        expect(page.locator("#job-body").get_by_alt_text("After")).to_have_count(4)
    command = [sys.executable, "-m", "mmunkad", "review", str(folder), "--teach", str(tmp_path / "model")]
    assert HOSTILE in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert (tmp_path / "model/final.pth").read_bytes() == (folder / "model/final.pth").read_bytes()
