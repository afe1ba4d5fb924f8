"""The main job and the build-system examples, run as their comments say."""

import os
import shutil
import sys

import pytest

from tests.support.commands import ROOT, check, kathpy_process, link
from tests.support.tools import need

EXAMPLES = ROOT / "examples"


def test_the_main_job(tmp_path):
    outcome = kathpy_process("--triton", "--cpu", "examples/matmul.py", "-o", tmp_path / "m.o", "--header",
                             tmp_path / "m.h", cwd=ROOT)
    assert outcome.status == 0, outcome.err
    # With the header too, the compiler checks the driver's own declarations against it.
    program = link(tmp_path / "m", "-D_POSIX_C_SOURCE=200809L", "-include", tmp_path / "m.h",
                   EXAMPLES / "matmul_driver.c", tmp_path / "m.o")
    for sizes in ([], [1100, 130, 77]):
        out = check(program, *sizes).out
        assert "product checked, OK" in out and "GFLOP/s" in out


def test_the_main_jobs_driver_notices_one_wrong_element(tmp_path):
    (tmp_path / "wrong.c").write_text("""
        int matmul(float *a, float *b, float *c, int m, int n, int k) {
            for (int i = 0; i < m * n; i++) {
                c[i] = i == 77;
                for (int p = 0; p < k; p++) c[i] += a[i / n * k + p] * b[p * n + i % n];
            }
            return 0;
        }""")
    program = link(tmp_path / "m", EXAMPLES / "matmul_driver.c", tmp_path / "wrong.c")
    with pytest.raises(AssertionError, match="WRONG in row 4"):
        check(program, 16)


@pytest.mark.parametrize("tool", ["make", "cmake"])
def test_build_systems_follow_imported_helpers(tmp_path, tool):
    need("g++")
    project = shutil.copytree(EXAMPLES / "make_and_cmake", tmp_path / "project")
    command = ["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "kathpy"]
    if tool == "make":
        build, out = [need("make"), f"KATHPY={' '.join(command)}"], project
    else:
        check(need("cmake"), "-B", "out", f"-DKATHPY={';'.join(command)}", cwd=project)
        build, out = ["cmake", "--build", "out"], project / "out"
    check(*build, cwd=project)
    assert check(out / "from_c").out == check(out / "from_cpp").out == "-2 -1 0 4 8\n"
    assert "nthreads" not in check(*build, cwd=project).err

    helper = project / "activations.py"
    helper.write_text(helper.read_text().replace("0.25", "0.5"))
    assert os.path.getmtime(helper) > os.path.getmtime(out / "kernels.o")
    check(*build, *(["from_c"] if tool == "make" else ["--target", "from_c"]), cwd=project)
    assert check(out / "from_c").out == "-4 -2 0 4 8\n"
