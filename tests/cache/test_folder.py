from exports import put

from mmunkad.cli.main import main
from mmunkad.runtime.files import write_text

DIGEST = "0123456789abcdef" * 2


def test_clearing_deletes_only_what_this_or_the_first_release_wrote(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MMUNKAD_CACHE", str(tmp_path))
    for name in ("features/x/a.npy", "models/b.pth", "models/edited.py"):
        write_text(tmp_path / name, "ours")
    for name in (f"features/{DIGEST}/{DIGEST}.npy", f"mosaics/{DIGEST}.jpg", f"models/unkad_plus_{DIGEST}.pth"):
        put(tmp_path / name, "from 0.1.0")
    kept = ["digests.sqlite", "features/mine/a.npy", "models/edited.py", "models/mine.pth", "mosaics/roman.jpg"]
    for name in kept:
        put(tmp_path / name, "the user's")
    main(["cache", "--clear"])
    assert sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("[!.]*.*")) == kept
    assert "left alone: 2 files" in capsys.readouterr().out
