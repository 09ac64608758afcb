"""Play a user who names the hidden classes in the review page, and then presses Teach. Needs Playwright and Chromium.

DIR is what `mmunkad discover --hide ...` wrote. The script knows each crop's class from the hidden labels, at IoU 0.5,
and looks only at the first screen of each group. Score the result with `mmunkad evaluate --model DIR/model`.
"""

import argparse
import re
import shutil
import threading
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, expect, sync_playwright

from mmunkad.cli.main import plain_errors
from mmunkad.datasets.task import load_image_set
from mmunkad.evaluation.matching import paired_iou
from mmunkad.review.server import open_server
from mmunkad.review.session import Review

SCREEN, LEAST = 40, 3  # crops that the user sees at once, and that are worth a decision


def hidden_classes(review: Review) -> np.ndarray:
    """For each proposed box, the hidden class that it lies on, or an empty text."""
    truth, found, names = load_image_set([review.origin.data], None, "all"), review.found, []
    records = {record.name: record for record in truth.images}
    for image, box in zip(found.boxes.images, found.boxes.boxes, strict=True):
        record = records[found.images.images[image].name]
        overlaps = paired_iou(box[None], record.boxes)
        name = truth.classes[record.labels[overlaps.argmax()]] if overlaps.max(initial=0) >= 0.5 else ""
        names.append("" if name in found.images.known else name)
    return np.array(names)


def decide(page: Page, review: Review, classes: np.ndarray) -> bool:
    """Name the crops of one class in the first open group that shows some. Returns whether there was such a group."""
    for key, rows in review.board().piles.values():
        names, counts = np.unique([name for name in classes[rows[:SCREEN]] if name], return_counts=True)
        if key.startswith(("named:", "rejected:")) or counts.max(initial=0) < LEAST:
            continue
        name, decided = str(names[counts.argmax()]), page.locator("#decided").inner_text()
        page.locator("nav .pile").nth(list(review.board().piles).index(key)).click()
        if counts.max() < len(rows[:SCREEN]):  # else the whole group is named, seen or not
            for row in rows[:SCREEN][classes[rows[:SCREEN]] == name]:
                page.locator(f"#crop-{row}").click()
        page.get_by_label("Class name").fill(name)
        page.get_by_role("button", name="Name", exact=True).click()
        expect(page.locator("#decided")).not_to_have_text(decided)
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--decisions", type=int, default=25, help="at most")
    parser.add_argument("--screenshots", type=Path, metavar="FOLDER", help="of the page before each decision, and last")
    args = parser.parse_args()
    with plain_errors(), sync_playwright() as driver:
        review = Review(args.folder)
        classes, (server, link) = hidden_classes(review), open_server(review, 0)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 760})
        page.goto(link)

        def screenshot(name: object) -> None:
            if args.screenshots:
                page.wait_for_timeout(3000)  # for the crops
                page.screenshot(path=args.screenshots / f"{name}.png")

        expect(page.locator(".crop").first).to_be_visible()
        while (count := len(review.log.standing)) < args.decisions:
            screenshot(count)
            if not decide(page, review, classes):
                break
        named = {
            name: f"{(classes[rows] == name).sum()} of {len(rows)}"
            for name, rows in review.board().named_rows().items()
        }
        print(f"{len(review.log.standing)} decisions; rightly named boxes: {named}")
        started = time.monotonic()
        page.get_by_role("button", name="Teach").click()
        expect(page.locator("#job-title")).to_have_text(re.compile("Taught|did not work"), timeout=600_000)
        print(f"{page.locator('#job-body').inner_text()}\nTeaching took {time.monotonic() - started:.0f} s")
        screenshot("taught")


if __name__ == "__main__":
    main()
