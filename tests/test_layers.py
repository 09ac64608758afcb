import subprocess
import sys
from pathlib import Path


def test_imports_run_one_way():
    """In a process of its own, since import-linter turns off every logger."""
    program = "from importlinter.cli import lint_imports; raise SystemExit(lint_imports(no_cache=True))"
    assert subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[1]).returncode == 0
