"""The interface of the hooks that a config lists in `stage.closing_hooks`."""

from typing import Any

from mmengine.hooks import Hook

from mmunkad.engine.loader import ImageLoader
from mmunkad.engine.stage import Stage


class ClosingHook(Hook):
    """A pass that ends a stage, after its last training step. It may set the model's buffers, and write files."""

    files: tuple[str, ...] = ()  # what it writes into `stage.partial`

    def settings(self, stage: Stage) -> list[Any]:
        """All that its result depends on, besides the trained weights. If these change, only the pass runs again."""
        return []

    def close_stage(self, stage: Stage, loader: ImageLoader) -> dict[str, Any]:
        """Run the pass. Returns facts for the model's record."""
        raise NotImplementedError
