"""The training loop."""

from typing import Any

import numpy as np
import torch
from mmdet.registry import LOOPS
from mmengine.dist import get_rank
from mmengine.runner import IterBasedTrainLoop


@LOOPS.register_module()
class ResumableLoop(IterBasedTrainLoop):
    """Carries on after `start` steps without replaying their data, which `ResumableSampler` skips.

    Each step has its own seed, so a resumed run gives the same model as one that never stopped.
    """

    def __init__(self, start: int = 0, **loop: Any) -> None:
        super().__init__(**loop)
        self.start = start

    @property
    def iter(self) -> int:
        return self.start + super().iter

    def run(self) -> torch.nn.Module:
        self.runner.call_hook("before_train")
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        while self.iter < self.max_iters and not self.stop_training:
            self._seed_step()
            self.run_iter(next(self.dataloader_iterator))
            if self.runner.val_loop is not None and self._validation_is_due():
                self.runner.val_loop.run()
                self.runner.model.train()
        self.runner.call_hook("after_train_epoch")
        self.runner.call_hook("after_train")
        return self.runner.model

    def _seed_step(self) -> None:
        seed = np.random.SeedSequence([self.runner.seed, get_rank(), self.iter]).generate_state(1)[0]
        np.random.seed(seed)
        torch.default_generator.manual_seed(int(seed))
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(int(seed))

    def _validation_is_due(self) -> bool:
        self._decide_current_val_interval()
        return self.iter >= self.val_begin and (self.iter % self.val_interval == 0 or self.iter == self.max_iters)
