"""The wheel, and a build with only a compiler, each in a new environment away from the checkout."""

import json
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import hiding
import pytest

TAKES_OVER = """
import numpy, tallyheap, torch
tensor, array = torch.empty(1 << 20, dtype=torch.uint8), numpy.empty(1 << 20, numpy.uint8)
maps = open("/proc/self/maps").read().split()
print(tallyheap.stats().requested_bytes >= 2 << 20, *{m for m in maps if "libtallyheap.so" in m})
"""
RUNS_A_SESSION = """
import onnx_model, onnxruntime, tallyheap
session = onnxruntime.InferenceSession(onnx_model.model())
tallyheap.configure("limit:16MiB")
try:
    session.run(None, {"x": onnx_model.rows(3000)})
except Exception as error:
    print(error)
"""
ALLOCATES = "import numpy; numpy.empty(3 << 20, numpy.uint8)"
PACKAGES = ("libjansson-dev", "zlib1g-dev", "libdw-dev", "libjs-dygraphs")


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    return tmp_path_factory.mktemp("layer")


@pytest.fixture(scope="module")
def hidden(layer):
    """Put before a command, it leaves no trace of the outside libraries."""
    if obstacle := hiding.obstacle(layer):
        pytest.skip(obstacle)
    return hiding.at_run_time(layer)


@pytest.fixture(scope="module")
def install(tmp_path_factory, layer, output_of):
    def into_new_venv(*source):
        venv = tmp_path_factory.mktemp("venv")
        output_of(sys.executable, "-m", "venv", "--without-pip", venv)
        # Where nothing can be hidden, the tests that do not depend on it still run.
        prefix = () if hiding.obstacle(layer) else hiding.at_build_time(layer)
        pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
        output_of(*prefix, *pip, "install", *source)
        return venv

    return into_new_venv


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory, output_of):
    folder = tmp_path_factory.mktemp("dist")
    output_of(repository / "scripts/make-wheel", sys.prefix, folder)
    (made,) = folder.iterdir()
    return made


@pytest.fixture(scope="module")
def from_wheel(install, wheel):
    return install("--no-index", wheel)


@pytest.fixture(scope="module")
def from_source(install, repository):
    return install(f"git+{repository.as_uri()}")


@pytest.fixture(params=["from_wheel", "from_source"])
def venv(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def package(venv):
    (folder,) = venv.glob("lib/python*/site-packages/tallyheap")
    return folder.resolve()


@pytest.fixture(autouse=True)
def _elsewhere(build_folder, monkeypatch, tmp_path):
    monkeypatch.delenv("TALLYHEAP_CONF", raising=False)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(build_folder / "test-cache"))
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.chdir(tmp_path)


def finish(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_package_is_whole_and_has_one_version(repository, venv, package, output_of):
    tracked = output_of("git", "ls-files", cwd=repository / "python" / "tallyheap").split()
    assert "py.typed" in tracked
    assert [name for name in tracked if not (package / name).exists()] == []
    script = "import tallyheap; print(tallyheap.__version__)"
    version = output_of(venv / "bin/python", "-c", script).strip()
    assert (package.parent / f"tallyheap-{version}.dist-info").is_dir()
    assert output_of(venv / "bin/tallyheap", "--version") == f"tallyheap {version}\n"


def test_the_stand_in_gpu_keeps_its_names_and_finds_its_driver(venv, package, output_of):
    folder = package / "lib/dry_run"
    for name in "libtallyheap_cudart.so", "libnvidia-ml.so.1":
        assert f"libcuda.so.1 => {folder}/libcuda.so.1" in output_of("ldd", folder / name)
    script = "import ctypes; print(ctypes.CDLL('/nowhere/libcuda.so').cuInit(0))"
    auditor = f"LD_AUDIT={folder}/libtallyheap_audit.so"
    assert output_of("env", auditor, venv / "bin/python", "-c", script) == "0\n"


def test_pytest_finds_the_plugin(package, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    assert "limit_leaks(" in finish(sys.executable, "-m", "pytest", "--markers").stdout


def test_a_build_without_the_analysis_says_so_in_python(from_source, hidden):
    script = "import tallyheap; tallyheap.report('job.tally')"
    said = finish(*hidden, from_source / "bin/python", "-c", script).stderr
    assert "tallyheap.Error: 'report' was left out" in said and "libjansson-dev" in said


def test_the_launcher_does_not_leak_pythons_ignored_signals(venv, output_of):
    ignored = ("grep", "SigIgn", "/proc/self/status")
    assert output_of(venv / "bin/tallyheap", "run", *ignored) == output_of(*ignored)


def test_run_takes_over_the_frameworks_of_another_environment(venv, package):
    command = (venv / "bin/tallyheap", "run", "--", sys.executable, "-c", TAKES_OVER)
    finished = finish(*command)
    assert finished.stdout.split() == ["True", str(package / "lib/libtallyheap.so.0")]
    assert "without it" not in finished.stderr and "peak committed" in finished.stderr


def test_run_takes_over_onnx_runtime_of_another_environment(root, venv, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(root / "tests/python/adapters"))
    finished = finish(venv / "bin/tallyheap", "run", "--", sys.executable, "-c", RUNS_A_SESSION)
    assert "RUNTIME_EXCEPTION" in finished.stdout and "(over_limit)" in finished.stdout


def commands_in(help_text):
    return set(re.findall(r"^  ([a-z][a-z-]*)  ", help_text, re.MULTILINE))


def test_the_wheel_reads_what_either_recorded(hidden, venv, from_wheel, output_of, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", sysconfig.get_path("platlib"))
    job = (venv / "bin/python", "-c", ALLOCATES)
    said = finish(venv / "bin/tallyheap", "run", "--record", "job.tally", "--", *job).stderr
    assert ("next, try: tallyheap report" if venv == from_wheel else "cannot read it") in said
    output_of("gzip", "job.tally")
    report = output_of(*hidden, from_wheel / "bin/tallyheap", "report", "job.tally.gz", "--json")
    assert 3 << 20 <= json.loads(report)["peak_requested_bytes"] < 4 << 20


def test_run_and_check_need_no_outside_library(venv, hidden, output_of):
    job = "import tallyheap; tallyheap.commit_arena('cache', 4096); print('done')"
    program = (*hidden, venv / "bin/tallyheap")
    assert output_of(*program, "run", venv / "bin/python", "-c", job) == "done\n"
    assert " 0 failed" in output_of(*program, "check", "--backend", "sim-plain")


def test_the_hiding_stops_a_program_that_uses_the_systems_libraries(build_folder, hidden):
    finished = finish(*hidden, build_folder / "bin/tallyheap", "--version")
    assert finished.returncode == 127 and "libjansson" in finished.stderr
    listing = finish(*hidden, "ldd", build_folder / "bin/tallyheap").stdout
    assert set(re.findall(r"(\w+)\.so\S* => not found", listing)) == {"libjansson", "libz", "libdw"}


def test_a_build_with_only_a_compiler_says_what_it_lacks(
    from_source, build_folder, hidden, output_of
):
    program = (*hidden, from_source / "bin/tallyheap")
    shown = output_of(*program, "--help")
    assert commands_in(shown) == {"run", "check"}
    left_out = re.search(r"^Left out of this build: (.*)", shown, re.MULTILINE)[1].split()
    every = commands_in(output_of(build_folder / "bin/tallyheap", "--help"))
    assert set(left_out) == every - {"run", "check"}
    assert [package for package in PACKAGES if package not in shown] == []

    for command in ("report job.tally", "doctor", "check --backend sim --json"):
        refused = finish(*program, *command.split())
        assert (refused.returncode, refused.stdout) == (2, "")
        assert re.match(rf"tallyheap: '{command.split()[0]}.*' was left out", refused.stderr)
        assert all(way in refused.stderr for way in ("libjansson-dev", "pip install", "make wheel"))


def test_the_wheel_has_source_lines_and_a_page_that_zooms(
    from_wheel, build_folder, hidden, output_of
):
    program = (*hidden, from_wheel / "bin/tallyheap")
    assert output_of(*program, "--help") == output_of(build_folder / "bin/tallyheap", "--help")
    output_of(build_folder / "tests/leaky_program", "job.tally")
    report = json.loads(output_of(*program, "report", "job.tally", "--json", "--html", "job.html"))
    assert "leaky_program.c:" in report["leaks"][0]["site"]
    assert (
        Path("/usr/share/javascript/dygraphs/dygraph.min.js").read_text()
        in Path("job.html").read_text()
    )


def test_the_wheel_is_manylinux_and_has_the_licence_of_all_that_it_bundles(wheel, from_wheel):
    assert re.fullmatch(r"tallyheap-.*-py3-none-manylinux_2_\d+_\w+\.whl", wheel.name)
    (licences,) = from_wheel.glob("lib/*/site-packages/tallyheap-*.dist-info/licenses")
    listing = (licences / "BUNDLED.txt").read_text()
    notices = dict(re.findall(r"^(\w+)\.\S+: (\S+),", listing, re.MULTILINE))
    libraries = from_wheel.glob("lib/*/site-packages/tallyheap.libs/*")
    assert set(notices) == {"dygraph", *(re.match(r"\w+", each.name)[0] for each in libraries)}
    for notice in notices.values():
        assert "copyright" in (licences / notice).read_text().lower()
    assert "LESSER GENERAL PUBLIC LICENSE" in (licences / "LGPL-3").read_text()
