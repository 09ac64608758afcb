"""MMEngine's distributed runner, on CPUs too: its own launchers and wrapper assume CUDA."""

import ctypes
import sys
from typing import Any

import torch
from mmengine.dist import is_distributed
from mmengine.model import MMDistributedDataParallel
from mmengine.runner import Runner


def keep_all_threads() -> None:
    """Importing conda-forge's OpenCV lets OpenMP withhold threads when the machine is busy. PyTorch's gradient of a
    convolution then waits for them for ever.
    """
    if sys.platform == "linux" and hasattr(process := ctypes.CDLL(None), "omp_set_dynamic"):
        process.omp_set_dynamic(0)


class AnyDeviceRunner(Runner):
    def setup_env(self, env_cfg: dict) -> None:
        if self.launcher == "pytorch" and not torch.cuda.is_available() and not is_distributed():
            torch.distributed.init_process_group("gloo")
        super().setup_env(env_cfg)
        keep_all_threads()

    def wrap_model(self, model_wrapper_cfg: dict | None, model: Any) -> Any:
        if self.distributed and not torch.cuda.is_available():
            return MMDistributedDataParallel(module=model, broadcast_buffers=False)
        return super().wrap_model(model_wrapper_cfg, model)
