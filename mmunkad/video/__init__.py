"""Videos: their frames, the tracks of their objects, and the annotated copy. Nothing here needs PyTorch."""

from importlib.util import find_spec

from mmunkad.errors import UserError

if not all(map(find_spec, ("av", "trackers"))):
    raise UserError('videos need more packages: run `pip install ".[video]"` in the mmunkad checkout')
