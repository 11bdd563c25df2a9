"""`make check-gpu` builds, and never reports a pass for a machine where it checked nothing."""

import os
import shutil
import subprocess

import pytest

NVCC = shutil.which("nvcc", path=os.environ["PATH"] + ":/usr/local/cuda/bin")


@pytest.fixture
def check_gpu(root, tmp_path):
    def run(**environment):
        command = ["make", "-C", root, "check-gpu", f"BUILD={tmp_path}/build"]
        finished = subprocess.run(
            command, capture_output=True, text=True, check=False, env=os.environ | environment
        )
        assert finished.returncode != 0
        return finished.stdout + finished.stderr

    return run


def test_without_the_toolkit(check_gpu):
    assert "nvcc was not found, so nothing was checked" in check_gpu(CUDACXX="absent-nvcc")


@pytest.mark.skipif(NVCC is None, reason="the CUDA toolkit is not installed")
def test_without_a_gpu(check_gpu, tmp_path):
    printed = check_gpu(CUDA_VISIBLE_DEVICES="", CUDAARCHS="80")
    assert "No NVIDIA GPU can be used here, so nothing was checked" in printed
    assert (tmp_path / "build-gpu" / "bin" / "tallyheap-check").exists()
