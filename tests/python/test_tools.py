"""Annotations, as outside tools see them. ASan, Valgrind and NVTX's headers are the real ones."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

FINDING = 42


@pytest.fixture(scope="module")
def compile_c(checkout, tmp_path_factory):
    def compile_to(name, *arguments):
        output = tmp_path_factory.mktemp("built") / name
        includes = ["-I", checkout / "include", "-I", checkout / "tests"]
        command = ["cc", "-g", *includes, "-o", output, *arguments]
        subprocess.run(command, cwd=checkout / "tests" / "observe", check=True)
        return output

    return compile_to


@pytest.fixture(scope="module")
def compile_tool(compile_c):
    shared = ("-shared", "-fPIC", "-fvisibility=hidden", "tool_model.c", "ranges.c")
    return lambda name, *arguments: compile_c(name, *shared, *arguments)


@pytest.fixture(scope="module")
def nvtx_tool(compile_tool):
    packages = Path(sysconfig.get_path("platlib"))
    headers = list(packages.glob("nvidia/**/nvtx3/nvToolsExtMem.h"))
    assert headers, "no nvToolsExtMem.h: pip install nvidia-nvtx"
    return compile_tool("libsanitizer-tool.so", "-isystem", headers[0].parents[1], "nvtx_tool.c")


@pytest.fixture
def mstx_tool(build):
    def copy_to(name):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(build / "tests" / "libmstx_tool.so", name)).resolve()

    return copy_to


@pytest.fixture
def annotated(build, succeed):
    """Returns what the tool heard, and the warnings. The program checks the tool's totals."""

    def run(tool, options="", **variables):
        done = succeed(build / "tests" / "annotated", tool, options, **variables)
        return done.stdout.strip(), done.stderr.splitlines()

    return run


def test_mstx_heaps_and_regions_follow_the_books_when_a_tool_is_injected(annotated, mstx_tool):
    tool = mstx_tool("libtool.so")
    heard = ("tallyheap: 1 domain, 1 injection, 0 steps", [])
    assert annotated(tool, MSTX_INJECTION_PATH=tool) == heard
    assert annotated(tool, LD_PRELOAD=tool) == heard
    assert annotated(tool, LD_PRELOAD=tool, TALLYHEAP_CONF="annotate:none") == ("", [])


def test_msmemscope_gets_its_own_domains_and_totals_and_no_steps(annotated, mstx_tool):
    tool = mstx_tool("libascend_kernel_hook.so")
    assert annotated(tool, LD_PRELOAD=tool) == ("ptaCaching: 1 domain, 1 injection, 0 steps", [])


@pytest.mark.parametrize(
    ("options", "heard"),
    [
        ("", ""),
        ("annotate:mstx", "tallyheap: 1 domain, 0 injection, 0 steps"),
        ("annotate:msmemscope", "ptaCaching: 1 domain, 0 injection, 0 steps"),
        ("annotate:msmemscope-steps", "ptaCaching: 1 domain, 0 injection, 3 steps"),
    ],
)
def test_an_option_switches_on_the_mstx_library_of_cann(annotated, mstx_tool, options, heard):
    library = mstx_tool("cann/lib64/libms_tools_ext.so")
    assert annotated(library, options, ASCEND_HOME_PATH=library.parents[1]) == (heard, [])


def test_a_missing_function_is_warned_of_once_and_the_rest_works(annotated, compile_tool):
    library = compile_tool("libms_tools_ext.so", "-DIS_INCOMPLETE", "mstx_tool.c")
    heard, [warning] = annotated(
        library, "annotate:msmemscope-steps", LD_LIBRARY_PATH=library.parent
    )
    assert heard == "ptaCaching: 1 domain, 0 injection, 0 steps"
    assert "lacks mstxRangeEnd" in warning


@pytest.mark.parametrize("tool", ["mstx", "msmemscope", "nvtx"])
def test_a_tool_that_is_asked_for_and_absent_is_warned_of_once(annotated, tool):
    heard, [warning] = annotated("absent.so", f"annotate:{tool}")
    assert (heard, warning.startswith("tallyheap: no ")) == ("", True)


def test_nvtx_speaks_to_a_sanitizer_and_to_other_tools_on_request(annotated, nvtx_tool):
    heard = ("tallyheap: 1 domain, 1 injection, 0 steps", [])
    assert annotated(nvtx_tool, NVTX_INJECTION64_PATH=nvtx_tool) == heard
    profiler = Path(shutil.copy(nvtx_tool, "libprofiler.so")).resolve()
    assert annotated(profiler, NVTX_INJECTION64_PATH=profiler) == ("", [])
    assert annotated(profiler, "annotate:nvtx", NVTX_INJECTION64_PATH=profiler) == heard


def test_the_options_are_checked_and_need_an_empty_pool(python):
    python("""
        import numpy as np
        tallyheap.numpy.install()
        with raises(tallyheap.Error, match="'nsys' for annotate"):
            tallyheap.configure("annotate:nsys")
        with raises(tallyheap.Error, match="at most 1MiB"):
            tallyheap.configure("red_zone:2MiB")
        tallyheap.configure("red_zone:100")
        kept = np.empty(1024, np.uint8)
        assert tallyheap.stats().allocated_bytes == 1152
        with raises(tallyheap.Error, match="1 live block"):
            tallyheap.configure("red_zone:0")
    """)


@pytest.fixture(scope="module")
def checkers(build, compile_c):
    """The library is the ordinary build: only the program is compiled for ASan."""
    linking = (f"-L{build}/lib", f"-Wl,-rpath,{build}/lib", "-ltallyheap")
    sanitized = compile_c("misuse", "-fsanitize=address", "misuse.c", *linking)
    # GCC 12's runtime can fail to start where addresses are randomised.
    fixes_addresses = subprocess.run(["setarch", "-R", "true"], check=False).returncode == 0
    memcheck = ["valgrind", "-q", f"--error-exitcode={FINDING}", "--leak-check=full"]
    return {
        "asan": [*["setarch", "-R"] * fixes_addresses, sanitized],
        "valgrind": [*memcheck, "--show-possibly-lost=no", build / "tests" / "misuse"],
    }


@pytest.fixture
def check(checkers):
    def run(checker, mistake, size, options=""):
        variables = {"ASAN_OPTIONS": f"exitcode={FINDING}", "TALLYHEAP_CONF": options}
        command = [*checkers[checker], mistake, str(size)]
        return subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, check=False
        )

    return run


@pytest.mark.parametrize(
    ("checker", "mistake", "size", "report"),
    [
        ("asan", "overrun", 1000, "WRITE of size 1"),
        ("asan", "overrun", 1024, "WRITE of size 1"),
        ("asan", "use-after-free", 1000, "READ of size 1"),
        # Memcheck may name any block within 24 bytes, so the next one must be further off.
        ("valgrind", "overrun", 900, "0 bytes after a block of size 900"),
        ("valgrind", "overrun", 1024, "Invalid write of size 1"),
        ("valgrind", "use-after-free", 1000, "0 bytes inside a block of size 1,000 free'd"),
        ("valgrind", "unwritten", 1000, "uninitialised value"),
    ],
)
def test_a_mistake_inside_the_pool_is_reported(check, checker, mistake, size, report):
    done = check(checker, mistake, size)
    assert (done.returncode, report in done.stderr) == (FINDING, True), done.stderr


@pytest.mark.parametrize("checker", ["asan", "valgrind"])
def test_without_annotations_the_pool_hides_that_mistake(check, checker):
    assert check(checker, "overrun", 1000, "annotate:none").returncode == 0


@pytest.mark.parametrize("checker", ["asan", "valgrind"])
@pytest.mark.parametrize(("size", "options"), [(3 << 20, ""), (1001, "virtual_memory:False")])
def test_a_correct_program_gets_no_report(check, checker, size, options):
    done = check(checker, "none", size, options)
    complaints = [line for line in done.stderr.splitlines() if "large range" not in line]
    assert (done.returncode, complaints) == (0, [])


def test_the_guard_reports_an_overrun_that_numpy_would_swallow(python):
    done = python("""
        import ctypes, numpy as np
        tallyheap.numpy.install()
        with tallyheap.overrides.override(tallyheap.overrides.guard()):
            assert np.zeros(1000).sum() == 0
            array = np.empty(1000, np.uint8)
            ctypes.memset(array.ctypes.data, 0, 1001)
            del array
    """)
    assert done.stderr.startswith("tallyheap: overrun: byte 1000 of the 1000-byte block")
