"""MMEngine's runner with a quieter console, and with its files kept apart from the user's."""

import logging
from pathlib import Path
from typing import Any

from mmengine.logging import MMLogger
from mmengine.runner import Runner

from mmunkad.runtime.manifest import Manifest


class QuietRunner(Runner):
    """MMEngine's opening pages, on the environment and the config, go to the log file alone."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.logger.handlers[0].setLevel(self.console_level)
        Manifest(Path(self.work_dir)).add(Path(self.log_dir).name, None)

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        self.console_level = logger.handlers[0].level
        logger.handlers[0].setLevel(max(logging.WARNING, self.console_level))
        return logger

    def dump_config(self) -> None:
        """The log's own folder has a copy. MMEngine would write a second one over any file of that name."""
