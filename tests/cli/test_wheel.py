"""The wheel is pure, needs nothing, and runs the main job away from the checkout."""

import shutil
import sys
import zipfile

from tests.support.commands import ROOT, check, link


def test_the_wheel_runs_the_main_job(tmp_path):
    project = tmp_path / "project"
    shutil.copytree(ROOT / "kathpy", project / "kathpy", ignore=shutil.ignore_patterns("__pycache__"))
    for path in (ROOT / "pyproject.toml", *ROOT.glob("README*")):
        shutil.copy(path, project)
    check(sys.executable, "-c", "from setuptools import build_meta; build_meta.build_wheel('..')", cwd=project)
    (wheel,) = tmp_path.glob("kathpy-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if name.startswith("kathpy/")}
        metadata = archive.read(next(name for name in archive.namelist() if name.endswith("METADATA"))).decode()
    assert packed == {str(path.relative_to(project)) for path in (project / "kathpy").rglob("*") if path.is_file()}
    assert all("extra ==" in line for line in metadata.splitlines() if line.startswith("Requires-Dist"))

    shutil.rmtree(project)
    shutil.unpack_archive(wheel, tmp_path, "zip")
    (entry_points,) = tmp_path.glob("kathpy-*.dist-info/entry_points.txt")
    assert "kathpy = kathpy.cli:main" in entry_points.read_text()
    check(sys.executable, "-S", "-m", "kathpy", "--triton", "--cpu", ROOT / "examples/matmul.py", "-o", "m.o",
          cwd=tmp_path, PYTHONPATH="")  # without site-packages
    assert "OK" in check(link(tmp_path / "m", ROOT / "examples/matmul_driver.c", tmp_path / "m.o"), 200).out
