"""What the processor can do."""

import os
import re
from functools import cache
from pathlib import Path


@cache
def cpu_flags() -> frozenset[str]:
    """The instruction sets that Linux lists; none on another system."""
    cpuinfo = Path("/proc/cpuinfo")
    listed = re.search(r"^(?:flags|Features)\s*:(.*)", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else None
    return frozenset(listed[1].split() if listed else ())


def thread_count() -> int:
    """`$OMP_NUM_THREADS`, which PyTorch follows too; or 0, which leaves the choice to an engine."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdecimal() else 0
