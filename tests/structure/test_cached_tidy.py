"""The cache in front of clang-tidy never hides a finding."""

import shutil
import subprocess
import sys

import pytest

CLEAN, FLAWED = "#define TWICE(x) (2 * (x))\n", "#define TWICE(x) 2 * x\n"


@pytest.mark.skipif(not shutil.which("clang-tidy"), reason="clang-tidy is not installed")
def test_a_change_to_a_header_is_checked_again_and_a_failure_is_not_kept(
    root, tmp_path, monkeypatch
):
    shutil.copy(root / ".clang-tidy", tmp_path)
    (tmp_path / "a.c").write_text('#include "a.h"\nint four(void) { return TWICE(2); }\n')
    script, passes = root / "scripts" / "cached_tidy.py", tmp_path / "passes"
    monkeypatch.setenv("TIDY_PASSES", str(passes))

    def tidy(header):
        (tmp_path / "a.h").write_text(header)
        command = [sys.executable, script, "clang-tidy", "a.c", "--"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).returncode

    assert [tidy(header) for header in (CLEAN, FLAWED, FLAWED, CLEAN)] == [0, 1, 1, 0]
    assert len(list(passes.iterdir())) == 1
