"""MMEngine's runner on the device that was asked for. Its own launchers assume CUDA, and it would pick Apple's MPS."""

import ctypes
import sys
from typing import Any

import torch
from mmengine.dist import is_distributed
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.runner import Runner

from mmunkad.models.precision import choose_device


def keep_all_threads() -> None:
    """Importing conda-forge's OpenCV lets OpenMP withhold threads when the machine is busy. PyTorch's gradient of a
    convolution then waits for them for ever.
    """
    if sys.platform == "linux" and hasattr(process := ctypes.CDLL(None), "omp_set_dynamic"):
        process.omp_set_dynamic(0)


class DeviceRunner(Runner):
    """Runs on the config's `device`: by default CUDA if it is there, and else the CPU."""

    def setup_env(self, env_cfg: dict) -> None:
        self.device = choose_device(self.cfg.get("device"))
        if self.launcher == "pytorch" and self.device.type == "cpu" and not is_distributed():
            torch.distributed.init_process_group("gloo")
        super().setup_env(env_cfg)
        keep_all_threads()

    def wrap_model(self, model_wrapper_cfg: dict | None, model: Any) -> Any:
        if not self.distributed:
            return revert_sync_batchnorm(model.to(self.device))
        if self.device.type == "cuda":
            return super().wrap_model(model_wrapper_cfg, model)
        find_unused = self.cfg.get("find_unused_parameters", False)
        return MMDistributedDataParallel(module=model, broadcast_buffers=False, find_unused_parameters=find_unused)
