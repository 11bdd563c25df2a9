"""`make check-gpu` and `check-npu`: their rehearsals, and that they report no pass unseen.

The rehearsal leaves out the parts that are pytest suites, since CI runs those anyway.
"""

import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

NVCC = shutil.which("nvcc", path=os.environ["PATH"] + ":/usr/local/cuda/bin")
needs_nvcc = pytest.mark.skipif(NVCC is None, reason="the CUDA toolkit is not installed")
PASSED = "passed on the stand-in"
FAILED = "failed on the stand-in"
SETTINGS = ("PARTS", "REPORT", "STANDIN", "PART_SECONDS", "COMPUTE_SANITIZER", "MAKEFLAGS")


@dataclass
class Run:
    status: int
    printed: str
    report: str

    @property
    def outcomes(self):
        rows = re.findall(r"^\| ([a-z-]+) \| ([a-z -]+) \| \d+ \| \d \|", self.report, re.MULTILINE)
        return dict(rows)

    def listed(self, word):
        return re.findall(rf"^- {word}: (.*)", self.report, re.MULTILINE)


@pytest.fixture(scope="module")
def build(tmp_path_factory, build_folder):
    """Shares the adapter's cache with tests/torch_cuda, so that it is compiled once."""
    folder = tmp_path_factory.mktemp("check") / "build-gpu"
    (folder / "library").mkdir(parents=True)
    (build_folder / "test-cache").mkdir(exist_ok=True)
    (folder / "library/test-cache").symlink_to(build_folder / "test-cache")
    return folder


@pytest.fixture
def start(root, build, tmp_path):
    def start(command=(root / "scripts/check-gpu", build, "2"), **variables):
        environment = {key: text for key, text in os.environ.items() if key not in SETTINGS}
        environment |= {"PYTHON": sys.executable, "REPORT": tmp_path / "report.md"} | variables
        environment = {key: str(each) for key, each in environment.items()}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, env=environment, text=True, **streams)

    return start


@pytest.fixture
def check(start, tmp_path):
    def check(*command, **variables):
        child = start(*command, **variables)
        printed, report = child.communicate()[0], tmp_path / "report.md"
        return Run(child.returncode, printed, report.read_text() if report.exists() else "")

    return check


@pytest.fixture
def compiled(root, tmp_path, output_of):
    def compiled(name, code, *options):
        (tmp_path / "code.c").write_text(textwrap.dedent(code))
        shared = ("-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{root}/include")
        output_of("cc", *shared, *options, tmp_path / "code.c", "-o", tmp_path / name)
        return tmp_path / name

    return compiled


@pytest.fixture
def before_each_allocation(compiled):
    """A library to preload, which makes the allocator do something wrong."""
    return lambda statement: compiled(
        "flaw.so",
        f"""
        #include <dlfcn.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <tallyheap/tallyheap.h>
        #include <unistd.h>
        tally_status tally_alloc(tally_allocator *pool, uint64_t size, uint64_t alignment,
                                 tally_stream stream, void **block) {{
            {statement};
            __typeof__(tally_alloc) *next = dlsym(RTLD_NEXT, "tally_alloc");
            return next(pool, size, alignment, stream, block);
        }}
        """,
    )


def test_the_rehearsal(check, root, build):
    passing = ["kernels", "dependent-launch", "warm-speed", "driver-calls", "conformance"]
    passing += ["training", "dry-run"]
    parts = f"PARTS={','.join(passing)},sanitizer,nccl"
    run = check(["make", "-C", root, "check-gpu", f"BUILD={build.parent}/build", parts], STANDIN=1)
    assert run.status == 0, run.printed
    skipped = dict.fromkeys(["sanitizer", "nccl"], "skipped")
    assert run.outcomes == dict.fromkeys(passing, PASSED) | skipped
    assert "not a run on a GPU" in run.report.splitlines()[2]
    assert "| scenarios | not run |" in run.report
    assert "    passed   tallyheap, copies in place of NCCL in a graph" in run.report
    assert "identical losses: the stand-in's kernels compute nothing" in run.listed("Skipped")
    for row in (
        r"cuMemSetAccess \|( [\d.]+ \|){5} 0 of 35 \|",
        r"control: cuStreamSynchronize \|( waited \|){5} 35 of 35 \|",
        r"tallyheap +\|( [\d.,]+ +\|){6}",
        r"PyTorch \| 2\.",
    ):
        assert re.search(rf"^\| {row}", run.report, re.MULTILINE), row
    assert str(root) not in run.report


@pytest.fixture
def check_npu(check, root, build):
    """Shares the library's build with the other tests."""
    folder = build.with_name("build-npu")
    if not folder.exists():
        folder.mkdir()
        (folder / "library").symlink_to(build / "library")
    return functools.partial(
        check, ["make", "-C", root, "check-npu", f"BUILD={build.parent}/build"]
    )


def test_the_rehearsal_for_an_npu(check_npu):
    parts = ["streams", "warm-speed", "conformance", "driver-calls"]
    run = check_npu(STANDIN=1, PARTS=",".join(parts))
    assert (run.status, run.outcomes) == (0, dict.fromkeys(parts, PASSED)), run.printed
    assert "not a run on an NPU" in run.report.splitlines()[2]
    assert "    passed   pages move for another stream" in run.report
    assert "| torch-npu | not run |" in run.report
    assert "tallyheap-check ascend-pinned" in run.report
    assert any(each.startswith("stream-wait ") for each in run.listed("Inconclusive"))
    assert re.search(r"^\| aclrtMapMem \|( [\d.]+ \|){5} 0 of 35 \|", run.report, re.MULTILINE)


def test_an_npu_is_described_and_its_corruption_is_a_failure(
    check_npu, build_folder, compiled, tmp_path
):
    """The stand-in plays the chip here, and a mock npu-smi."""
    tool = tmp_path / "npu-smi"
    tool.write_text("#!/bin/sh\necho '| npu-smi 24.1.rc2     Version: 24.1.rc2     |'\n")
    tool.chmod(0o755)
    run = check_npu(
        PARTS="streams",
        PATH=f"{tmp_path}:{os.environ['PATH']}",
        LD_LIBRARY_PATH=build_folder / "standins",
        LD_PRELOAD=compiled("flaw.so", "int tally_declare_use(void) { return 0; }"),
    )
    assert "| Card | 2 x Ascend910B1, 1.0 GiB |\n| Driver | 24.1.rc2 |" in run.report
    assert run.outcomes == {"streams": "failed"}
    assert re.match(r"declared use .*: data was corrupted", run.listed("Failed")[0])


def test_an_allocation_that_waits_for_the_device_is_a_failure(check, before_each_allocation):
    """Its data is right, and nothing has raced."""
    flaw = before_each_allocation('((void (*)(void))dlsym(RTLD_DEFAULT, "standin_run_all"))()')
    run = check(STANDIN=1, PARTS="kernels dependent-launch", LD_PRELOAD=flaw)
    assert run.status == 1
    assert run.outcomes == {"kernels": FAILED, "dependent-launch": "skipped"}
    waited = [each for each in run.listed("Failed") if "only after the earlier work" in each]
    names = ["declared use", "free after an event", "a late wait"] + ["page stitching"] * 3
    assert [each[: len(name)] for each, name in zip(waited, names, strict=True)] == names


def test_a_crash_is_a_failure(check, before_each_allocation):
    flaw = before_each_allocation("static int calls; if (++calls > 4) abort()")
    run = check(STANDIN=1, PARTS="kernels", LD_PRELOAD=flaw)
    assert "    passed   declared use" in run.report
    assert (run.status, run.listed("Failed")) == (1, ["gpu-check ended with signal 6"])


def has_ended(process):
    status = Path(f"/proc/{process}/stat")
    for _ in range(600):
        try:
            if status.read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except OSError:
            return True
        time.sleep(0.1)
    return False


HANG = 'fork(); printf("stuck %d\\n", getpid()); for (;;) pause()'


def test_a_part_that_hangs_is_stopped_and_the_next_one_runs(check, tmp_path):
    # The build is what hangs here, since it would otherwise have to finish within the limit.
    cmake = tmp_path / "cmake"
    cmake.write_text("#!/bin/sh\n[ $1 = --version ] && exit\nsleep 600 &\necho stuck $!\nwait\n")
    cmake.chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    run = check(STANDIN=1, PARTS="kernels sanitizer", PART_SECONDS=2, PATH=path)
    assert run.status == 1
    assert run.outcomes == {"kernels": "hung on the stand-in", "sanitizer": "skipped"}
    assert all(map(has_ended, re.findall(r"stuck (\d+)", run.report)))


def test_a_check_that_is_stopped_says_so_and_leaves_nothing_running(
    start, before_each_allocation, tmp_path
):
    child = start(STANDIN=1, PARTS="kernels conformance", LD_PRELOAD=before_each_allocation(HANG))
    stuck = (line.split()[1] for line in child.stdout if line.startswith("stuck"))
    processes = [next(stuck), next(stuck)]
    expected = {"kernels": "interrupted on the stand-in"}
    assert Run(0, "", (tmp_path / "report.md").read_text()).outcomes == expected
    child.send_signal(signal.SIGTERM)
    child.communicate()
    run = Run(child.returncode, "", (tmp_path / "report.md").read_text())
    assert (run.status, run.outcomes) == (1, expected)
    assert f"    stuck {processes[0]}" in run.report
    assert all(map(has_ended, processes))


def test_single_parts_add_up_to_one_report(check, tmp_path):
    first = check(STANDIN=1, PARTS="warm-speed").report
    figures = re.search(r"^\| tallyheap \| \d+ \|.*", first, re.MULTILINE)[0]
    (tmp_path / "report.md").unlink()
    second = check(STANDIN=1, PARTS="driver-calls").report
    (tmp_path / "report.md").write_text(first + second)
    run = check(STANDIN=1, PARTS="sanitizer", NCCL_DEBUG="INFO")
    assert run.status == 2
    assert run.outcomes == {"warm-speed": PASSED, "driver-calls": PASSED, "sanitizer": "skipped"}
    assert run.report.count(f"\n{figures}\n") == 1
    assert "They did not all run on the same machine" in run.report


SANITIZER = """#!/bin/sh
for mistake; do :; done
echo 'The correct work has ended.'
case $mistake,$TALLYHEAP_CONF in
overrun,virtual*) echo '========= Invalid __global__ write of size 4 bytes' ;;
use-after-free,*) echo '========= Invalid __global__ read of size 4 bytes' ;;
*) echo '========= ERROR SUMMARY: 0 errors' ;;
esac
"""


@pytest.mark.parametrize(
    ("tool", "outcome", "failures"),
    [
        (SANITIZER, PASSED, 0),
        (SANITIZER.replace("$mistake,", "none,"), FAILED, 4),
        (SANITIZER.replace("The correct work has ended.", ""), FAILED, 7),
        ("#!/bin/sh\necho '========= Error: Device not supported.'\nexit 1\n", "skipped", 0),
    ],
    ids=["sees", "blind", "false-alarm", "refuses"],
)
def test_what_a_mock_of_the_sanitizer_says_is_judged(check, tmp_path, tool, outcome, failures):
    (tmp_path / "tool").write_text(tool)
    (tmp_path / "tool").chmod(0o755)
    run = check(STANDIN=1, PARTS="sanitizer", COMPUTE_SANITIZER=tmp_path / "tool")
    assert (run.outcomes, len(run.listed("Failed"))) == ({"sanitizer": outcome}, failures)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PARTS": "kernel"}, "no part is named 'kernel'. The parts are kernels, "),
        ({"PART_SECONDS": "soon"}, "PART_SECONDS must be a whole number"),
        ({"STANDIN": "no"}, "STANDIN must be 0 or 1"),
        ({"PYTHON": "absent-python"}, "it takes Python 3.10"),
        ({}, "it holds something other than a report"),
    ],
)
def test_bad_usage_changes_nothing(check, tmp_path, variables, message):
    (tmp_path / "report.md").write_text("My notes\n")
    run = check(**variables)
    assert (run.status, run.report) == (2, "My notes\n")
    assert message in run.printed


def test_without_a_toolkit_or_a_gpu_every_part_is_skipped(check):
    run = check(CUDACXX="absent-nvcc", CUDA_VISIBLE_DEVICES="", VK_DRIVER_FILES="/absent")
    assert run.status == 2
    assert set(run.outcomes.values()) == {"skipped"} and "not run" not in run.report
    assert "Vulkan cannot be used here" in run.report
    for words in ("nvcc was not found", "no NVIDIA GPU can be used here", "Nothing was checked"):
        assert words in run.report


@needs_nvcc
def test_the_kernels_compile(check):
    run = check(PARTS="dependent-launch", CUDA_VISIBLE_DEVICES="", CUDAARCHS="80;90")
    assert (run.status, run.outcomes) == (2, {"dependent-launch": "skipped"}), run.printed
    assert "no NVIDIA GPU can be used here" in run.report


TWO_CARDS = """
    #include <cuda.h>
    #include <string.h>
    CUresult cuInit(unsigned flags) { return 0; }
    CUresult cuDriverGetVersion(int *version) { *version = 12080; return 0; }
    CUresult cuDeviceGetCount(int *count) { *count = 2; return 0; }
    CUresult cuDeviceGet(CUdevice *device, int index) { *device = index; return 0; }
    CUresult cuDeviceGetName(char *name, int n, CUdevice device) { return !strcpy(name, "Mock"); }
    CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { *bytes = 80UL << 30; return 0; }
    CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
        *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? 8
                 : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 6 : -1;
        return 0;
    }
"""


@needs_nvcc
def test_with_a_driver_the_suites_choose_their_tests_for_a_gpu(check, compiled):
    """They are only listed, which must not pass."""
    driver = compiled("libcuda.so.1", TWO_CARDS, f"-I{Path(NVCC).resolve().parents[1]}/include")
    parts = ["scenarios", "generated", "generated-hooks", "transformers"]
    run = check(PARTS=" ".join(parts), LD_LIBRARY_PATH=driver.parent, PYTEST_ADDOPTS="--co")
    assert "| Card | 2 x Mock, 80.0 GiB, compute capability 8.6 |" in run.report
    assert ", for CUDA 12.8 |" in run.report
    assert run.outcomes == dict.fromkeys(parts, "failed")
    assert run.report.count("**Failed**: it ended without having checked anything") == len(parts)
    tests = re.findall(r"^    tests/torch_cuda/(\S+)::(.*)", run.report, re.MULTILINE)
    files = {"test_against_pytorch.py", "test_generated.py", "test_transformers.py"}
    assert {file for file, _ in tests} >= files
    assert all("gpu" in name for _, name in tests)


def test_pytests_results_are_printed_as_checks(root, tmp_path):
    suite = """
        import pytest
        @pytest.fixture
        def broken(): raise OSError
        def test_good_on_a_gpu(): pass
        def test_bad_on_a_gpu(): assert False
        def test_unready_on_a_gpu(broken): pass
        def test_unfit_on_a_gpu(): pytest.skip("needs two cards")
        def test_elsewhere(): pass
    """
    (tmp_path / "test_it.py").write_text(textwrap.dedent(suite))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "pytest_machine", "--machine=gpu"]
    environment = os.environ | {"PYTHONPATH": str(root / "tests/gpu")}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.stdout.splitlines()[:5] == [
        "passed   test_it.py::test_good_on_a_gpu",
        "failed   test_it.py::test_bad_on_a_gpu",
        "failed   test_it.py::test_unready_on_a_gpu",
        "skipped  test_it.py::test_unfit_on_a_gpu: needs two cards",
        "",
    ]
