"""`mmunkad review`: the page on which what `discover` found is named, and its two buttons as commands."""

import argparse
import sys
import threading
import webbrowser
from pathlib import Path

from mmunkad.apis.custom import import_custom
from mmunkad.cli.options import add_model_options, model_options
from mmunkad.datasets.writers import WRITERS
from mmunkad.discovery.findings import FINDINGS
from mmunkad.errors import UserError, counted
from mmunkad.structures.tracks import TRACKS, UNKNOWN_TRACKS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="what `mmunkad discover --out` wrote")
    parser.add_argument("--port", type=int, default=0, help="on 127.0.0.1 (default: any free one)")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's link")
    parser.add_argument("--teach", type=Path, metavar="OUT", help="no page: teach the named boxes, into this folder")
    parser.add_argument("--write", type=Path, metavar="OUT", help="no page: write the data set, into this new folder")
    parser.add_argument("--format", choices=WRITERS, help="for --write (default: the data set's own)")
    parser.add_argument("--model", help="the model to teach (default: the one that `discover` used)")
    add_model_options(parser)


def _with_findings(args: argparse.Namespace) -> Path:
    """The folder to review. The unknown tracks that `detect` wrote are sorted first, once."""
    folder = args.folder
    if not (folder / FINDINGS).exists() and (folder / UNKNOWN_TRACKS).is_dir():
        folder /= UNKNOWN_TRACKS
    if not (folder / FINDINGS).exists() and (folder / TRACKS).is_file():
        import_custom([])
        from mmunkad.discovery.tracks import sort_tracks

        sort_tracks(folder, args.model, **model_options(args))
    return folder


def run(args: argparse.Namespace) -> None:
    from mmunkad.review.session import Review

    if args.format and not args.write:
        raise UserError("--format is the format of --write; give both")
    if not 0 <= args.port < 2**16:
        raise UserError(f"--port is {args.port}; give a number up to 65535")
    if args.custom_imports:
        import_custom(args.custom_imports)
    review = Review(_with_findings(args), args.model)
    if args.write:
        written = review.write(args.write, args.format)
        for note in written.notes:
            print(f"note: {note}", file=sys.stderr)
        print(f"{counted(written.added, 'box')} added; the data set is in {args.write}, as {written.format}")
    if args.teach:
        print(f"{review.teach(args.teach, **model_options(args))}\nThe model is in {args.teach}")
    if not (args.write or args.teach):
        from mmunkad.review.server import open_server

        server, link = open_server(review, args.port, **model_options(args))
        print(f"Review at {link}\nEach decision is saved at once. Ctrl-C stops the server.", flush=True)
        if not args.no_browser:
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()  # some browsers block
        server.serve_forever()
