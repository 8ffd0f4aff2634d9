"""The wheel is whole, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def test_the_wheel_holds_every_file_and_runs_elsewhere(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"  # a build leaves files behind, so it gets a copy
    shutil.copytree(ROOT / "minifs", source / "minifs", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--wheel-dir", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert files(site / "minifs") == files(source / "minifs")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert Path(python("-c", "import minifs; print(minifs.ASSETS)").strip()).is_relative_to(site)
    python("-m", "minifs", "avatars", "--out", "people", "--people", "1", "--each", "1")
    python("-m", "minifs", "swap", next(tmp_path.glob("people/*/*.png")), "--model", "liae", "--out", "swap.png")
    assert (tmp_path / "swap.png").exists()
