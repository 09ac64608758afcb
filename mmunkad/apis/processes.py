"""Running a job in one process for each GPU. This module is also the program that each of those processes runs."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mmunkad.apis.stages import RunOptions
from mmunkad.errors import UserError


def run_in_processes(job: Callable[[RunOptions], object], options: RunOptions) -> None:
    """Call `job` here; or, for several GPUs and no launcher, under torchrun. `job` must be picklable."""
    if options.gpus < 0:
        raise UserError(f"--gpus is {options.gpus}; give the number of processes")
    if options.launcher == "none" and "TORCHELASTIC_RUN_ID" in os.environ:
        options = replace(options, launcher="pytorch")
    if options.launcher != "none" or options.gpus <= 1:
        job(options)
        return
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "job").write_bytes(pickle.dumps((job, options)))
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={options.gpus}"]
        if status := subprocess.call([*torchrun, "-m", "mmunkad.apis.processes", name]):
            errors = [path.read_text("utf-8") for path in Path(name).glob("error*")]
            raise UserError(errors[0] if errors else f"a process ended with status {status}; its message is above")


def _work(folder: Path) -> None:
    try:
        run_in_processes(*pickle.loads((folder / "job").read_bytes()))
    except (UserError, OSError) as error:
        (folder / f"error{os.getpid()}").write_text(str(error), "utf-8", "backslashreplace")
        sys.exit(1)


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
