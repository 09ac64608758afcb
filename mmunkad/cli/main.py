"""The `mmunkad` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`.

A subcommand's module imports torch only inside `run`, so that `--help`, `evaluate` and `check` start at once.
"""

import argparse
import io
import logging
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from tqdm import tqdm

from mmunkad import __version__
from mmunkad.errors import UserError

COMMANDS = {
    "train": "run a recipe's training steps, then score the model",
    "detect": "find known and unknown objects in photos and videos",
    "evaluate": "score a model, or a COCO results file from any detector",
    "compare": "make the paper's tables and a report for trained runs",
    "check": "report what a data set holds, and its problems",
    "discover": "find the objects that a data set's labels missed",
    "review": "name what discover found, in the browser; then teach it, or write the data set",
    "teach": "teach a model new classes from a few boxes, in seconds",
    "export": "write a whole model as one ONNX file",
    "cache": "show or clear the cache",
}


class _Console(logging.Handler):
    """Prints warnings above the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), sys.stderr)


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the program with one line, not a traceback, for a problem that the user can fix."""

    def stop(*_: object) -> None:
        sys.exit(128 + signal.SIGTERM)  # as an exception, so that whatever is running can save its work

    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not end the program
        sys.stdout.reconfigure(errors="backslashreplace")
    previous = signal.signal(signal.SIGTERM, stop) if threading.current_thread() is threading.main_thread() else None
    logging.getLogger("mmunkad").addHandler(console := _Console())
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        logging.getLogger("mmunkad").removeHandler(console)
        if previous is not None:
            signal.signal(signal.SIGTERM, previous)


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="mmunkad", description="Open-set object detection for MMDetection.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:
            command = import_module(f"mmunkad.cli.{name}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    args = parser.parse_args(argv)
    with plain_errors():
        args.run(args)
