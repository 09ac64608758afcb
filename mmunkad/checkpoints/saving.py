"""Saving a model that no run directory holds, such as a taught one."""

import os
from pathlib import Path

from mmunkad.checkpoints.loading import LoadedModel
from mmunkad.checkpoints.model_file import read_record, save_model
from mmunkad.checkpoints.run_directory import FINAL
from mmunkad.errors import UserError


def check_place(folder: Path, source: Path) -> None:
    """Stop unless a model may be saved in `folder`. It may replace a taught one, but not the file `source`."""
    path, advice = folder / FINAL, "give another folder"
    if os.path.lexists(folder) and not folder.is_dir():
        raise UserError(f"{folder}: is a file; give a folder")
    if any(folder.glob(f"stage*/{FINAL}")) or any(folder.glob("stage*.partial")):
        raise UserError(f"{folder}: is a run directory, which has a model of its own; {advice}")
    if path.exists() and source.exists() and path.samefile(source):
        raise UserError(f"{folder}: holds the model that this one starts from, which is never changed; {advice}")
    if path.exists() and "lessons" not in read_record(path).facts:
        raise UserError(f"{folder}: holds a trained model, which would be lost; {advice}")


def save_detector(loaded: LoadedModel, folder: Path) -> None:
    check_place(folder, loaded.path)
    save_model(folder / FINAL, loaded.model.state_dict(), loaded.record, loaded.samples)
