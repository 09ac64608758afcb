"""Train with `mmunkad train --data` and its defaults on five unlike data sets, and print the table of docs/own-data.md.

FOLDER holds aquarium/, blood/, chess/, football/ and pcb/. Each run starts with an empty cache, so that its time is
the whole time. A run that has been done is not done again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from mmunkad.cli.main import plain_errors
from mmunkad.errors import UserError
from mmunkad.runtime.files import write_text

RUNS = {  # the data set, and the classes to hide
    "aquarium": ("aquarium", None),
    "blood": ("blood", None),
    "chess": ("chess", None),
    "football": ("football", None),
    "pcb": ("pcb", None),
    "aquarium-hidden": ("aquarium", "puffin,starfish,stingray"),
    "chess-hidden": ("chess", "black-queen,white-queen"),
}
FIGURES = ("AP50", "AP75", "AP50_95", "U_F1", "U_AP")


def train(data: Path, hide: str | None, folder: Path, options: list[str]) -> dict[str, Any]:
    """The run's figures and minutes. Its own output goes to standard error."""
    if not (summary := folder / "benchmark.json").is_file():
        if folder.exists():
            raise UserError(f"{folder}: holds an unfinished run, whose time would be wrong; move it away")
        command = [sys.executable, "-m", "mmunkad", "train", "--data", str(data), "--work-dir", str(folder), *options]
        with tempfile.TemporaryDirectory() as cache:
            started, environment = time.monotonic(), os.environ | {"MMUNKAD_CACHE": cache}
            if subprocess.call([*command, *["--hide", hide or ""] * bool(hide)], env=environment, stdout=sys.stderr):
                raise UserError(f"{data}: the training failed; its message is above")
            minutes = (time.monotonic() - started) / 60
        (result,) = json.loads((folder / "metrics.json").read_bytes())["results"]
        write_text(summary, json.dumps(result | {"minutes": minutes}, indent=1))
    return json.loads(summary.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/domains"), metavar="DIR")
    parser.add_argument("--only", nargs="+", choices=RUNS, default=RUNS, metavar="RUN")
    parser.add_argument("--options", nargs=argparse.REMAINDER, default=[], help="more options for `mmunkad train`")
    args = parser.parse_args()
    print(f"| | AP50 | AP75 | AP50-95 | U-F1 | U-AP | unknown boxes an image | minutes |\n|---{'|---:' * 7}|")
    with plain_errors():
        for name in args.only:
            data, hide = RUNS[name]
            result = train(args.folder / data, hide, args.work_dir / name, args.options)
            cells = ["" if result[key] is None else f"{result[key]:.1f}" for key in FIGURES]
            cells += [f"{(result['TP_o'] + result['FP_u']) / result['images']:.2f}", f"{result['minutes']:.1f}"]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
