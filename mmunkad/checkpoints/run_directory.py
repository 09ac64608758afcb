"""The folder of one training run.

stageN/           finished: final.pth, config.py and, after labelling, proposals and pseudo-labels
stageN.partial/   in progress; it becomes stageN by one rename
replaced/         finished stages that a run with other settings or data has replaced
"""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from mmengine.dist import barrier, is_main_process

from mmunkad.checkpoints.model_file import ModelRecord, read_record
from mmunkad.errors import UserError

FINAL = "final.pth"
METRICS = "metrics.json"

logger = logging.getLogger(__name__)


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def folder(self, stage: int) -> Path:
        return self.path / f"stage{stage}"

    def partial(self, stage: int) -> Path:
        return self.path / f"stage{stage}.partial"

    def model(self, stage: int) -> Path:
        return self.folder(stage) / FINAL

    def finished_stages(self) -> list[int]:
        names = (re.fullmatch(r"stage(\d+)", path.parent.name) for path in self.path.glob(f"stage*/{FINAL}"))
        return sorted(int(name[1]) for name in names if name)

    def outdated_stage(self, record: ModelRecord) -> tuple[int, str] | None:
        """If one of the stages before `record` has been trained again since: the stage after it, and that in words."""
        while record.parent_stage and (path := self.model(record.parent_stage)).is_file():
            earlier = read_record(path)
            if earlier.key != record.parent_key:
                return record.stage, f"{self.model(record.stage)} does not follow from {path}"
            record = earlier
        return None

    def current_model(self, stage: int) -> Path:
        """A stage's model, unless it is left over from before a retraining."""
        if outdated := self.outdated_stage(read_record(self.model(stage))):
            raise UserError(
                f"{self.path}: a new training was stopped halfway ({outdated[1]}). Finish it by running its command "
                f"again, or ask for the earlier model by its file, {self.model(stage)}"
            )
        for partial in sorted(self.path.glob("stage*.partial")):
            logger.warning("warning: a new training has begun in %s; this is the model from before it", partial)
        return self.model(stage)

    def final_model(self) -> Path:
        stages = self.finished_stages()
        if not stages or not read_record(self.model(stages[-1])).final:
            raise UserError(
                f"{self.path}: has no finished model; finish its training by running the same command again"
            )
        return self.current_model(stages[-1])

    def put_in_place(self, stage: int) -> Path | None:
        """Make the stage in progress the finished one. Returns where its earlier results went, if it had any."""
        replaced = None
        if self.folder(stage).exists():
            replaced = self.path / "replaced" / f"stage{stage}-{time.time_ns()}"
            replaced.parent.mkdir(exist_ok=True)
            self.folder(stage).rename(replaced)
        self.partial(stage).rename(self.folder(stage))
        return replaced

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Refuse a second run in this directory. The lock ends with its process, however that ends."""
        lock = FileLock(self.path / ".lock")
        try:
            if is_main_process():
                lock.acquire(timeout=0)
        except Timeout:
            message = f"{self.path}: another run is training here; wait for it, or give another --work-dir"
            raise UserError(message) from None
        try:
            barrier()
            yield
        finally:
            lock.release()
