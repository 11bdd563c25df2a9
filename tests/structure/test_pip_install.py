"""The two ways through pip, each into a new environment away from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest

TAKES_OVER = """
import numpy, tallyheap, torch
tensor, array = torch.empty(1 << 20, dtype=torch.uint8), numpy.empty(1 << 20, numpy.uint8)
maps = open("/proc/self/maps").read().split()
print(tallyheap.stats().requested_bytes >= 2 << 20, *{m for m in maps if "libtallyheap.so" in m})
"""
ALLOCATES = "import numpy; numpy.empty(3 << 20, numpy.uint8)"


@pytest.fixture(scope="module", params=["wheel", "git"])
def venv(request, repository, tmp_path_factory, output_of):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        # Given no options, `build` makes the source archive, and then the wheel from that.
        output_of(sys.executable, "-m", "build", "--outdir", folder, repository)
        (source,) = folder.glob("tallyheap-*-py3-none-*.whl")
    else:
        source = f"git+{repository.as_uri()}"
    venv = folder / "venv"
    output_of(sys.executable, "-m", "venv", "--without-pip", venv)
    output_of(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", source)
    return venv


@pytest.fixture
def package(venv):
    (folder,) = venv.glob("lib/python*/site-packages/tallyheap")
    return folder.resolve()


@pytest.fixture(autouse=True)
def _elsewhere(build_folder, monkeypatch, tmp_path):
    monkeypatch.delenv("TALLYHEAP_CONF", raising=False)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(build_folder / "test-cache"))
    monkeypatch.chdir(tmp_path)


def test_the_package_is_whole_and_has_one_version(repository, venv, package, output_of):
    tracked = output_of("git", "ls-files", cwd=repository / "python" / "tallyheap").split()
    assert "py.typed" in tracked
    assert [name for name in tracked if not (package / name).exists()] == []
    script = "import tallyheap; print(tallyheap.__version__)"
    version = output_of(venv / "bin/python", "-c", script).strip()
    assert (package.parent / f"tallyheap-{version}.dist-info").is_dir()
    assert output_of(venv / "bin/tallyheap", "--version") == f"tallyheap {version}\n"


def test_the_launcher_does_not_leak_pythons_ignored_signals(venv, output_of):
    ignored = ("grep", "SigIgn", "/proc/self/status")
    assert output_of(venv / "bin/tallyheap", "run", *ignored) == output_of(*ignored)


def test_run_takes_over_the_frameworks_of_another_environment(venv, package):
    command = (venv / "bin/tallyheap", "run", "--", sys.executable, "-c", TAKES_OVER)
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.stdout.split() == ["True", str(package / "lib/libtallyheap.so.0")]
    assert "without it" not in finished.stderr and "peak committed" in finished.stderr


def test_report_reads_what_run_recorded(venv, output_of):
    program = venv / "bin/tallyheap"
    with_numpy = os.environ | {"PYTHONPATH": sysconfig.get_path("platlib")}
    job = (venv / "bin/python", "-c", ALLOCATES)
    output_of(program, "run", "--record", "job.tally", "--", *job, env=with_numpy)
    report = json.loads(output_of(program, "report", "job.tally", "--json"))
    assert 3 << 20 <= report["peak_requested_bytes"] < 4 << 20
