"""The Vulkan example, built away from the tree against an installed tallyheap, on Mesa's lavapipe.

Every run is under Khronos' validation layers, and fails if it prints anything but its own results.
Runs with `card` go through the library of card.h, since lavapipe has one queue and one memory type.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

if "TALLYHEAP_VULKAN" not in os.environ:
    pytest.skip("needs lavapipe: run make check-vulkan", allow_module_level=True)

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TALLYHEAP_BUILD_DIR", ROOT / "build")).resolve()
TOOLS = Path(os.environ["TALLYHEAP_VULKAN"])
LAVAPIPE = {
    key: text for key, text in os.environ.items() if not key.startswith(("VK_", "TALLYHEAP_CONF"))
} | {
    "VULKAN_SDK": str(TOOLS),
    "PATH": f"{os.environ['PATH']}:{TOOLS}/bin",
    "VK_DRIVER_FILES": str(next(TOOLS.glob("share/vulkan/icd.d/lvp_icd.*.json"))),
    "VK_LAYER_PATH": f"{TOOLS}/share/vulkan/explicit_layer.d",
    "VK_LOADER_LAYERS_DISABLE": "~implicit~",
    "MESA_SHADER_CACHE_DISABLE": "true",
}
LIBRARIES = {"LD_LIBRARY_PATH": f"{TOOLS}/lib"}
VALIDATION = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
    "VK_KHRONOS_VALIDATION_REPORT_FLAGS": "error,warn",
}
RESULT = re.compile(r"^(passed|skipped|inconclusive|failed|crashed|hung) +([\w-]+)", re.MULTILINE)
OWN_LINE = re.compile(rf"{RESULT.pattern}|$|\d+ (passed,|holes) | +=> |tallyheap: overrun")
FOR_OTHER_DESIGNS = {"synchronous", "free-waits", "per-thread-stream", "not-capturing"}
STITCHING = {"stitching", "stitching-behind-handles", "stitching-on-a-stopped-device"}
WITH_SHADERS = STITCHING | {"unsubmitted-work", "guard", "threads"}


def build(*command):
    subprocess.run(command, env=LAVAPIPE, check=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vulkan")
    for part in ("examples/vulkan", "tests/vulkan"):
        shutil.copytree(ROOT / part, folder / part)
    build("cmake", "--install", BUILD, "--prefix", folder / "prefix")
    source, prefix = folder / "tests/vulkan", f"-DCMAKE_PREFIX_PATH={folder}/prefix"
    build("cmake", "-S", source, "-B", folder / "out", prefix)
    build("cmake", "--build", folder / "out")
    return folder / "out"


class NotSilentError(AssertionError):
    pass


@pytest.fixture
def run(built):
    """Gives the exit status and the output. `card` is None for lavapipe as it is."""

    def run(*command, card=None, **variables):
        if card is not None:
            variables |= {"LD_PRELOAD": str(built / "libvulkan_card.so"), "TRAITS": card}
        environment = LAVAPIPE | LIBRARIES | VALIDATION | variables
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, env=environment, text=True, timeout=300, **streams)
        if foreign := [line for line in done.stdout.splitlines() if not OWN_LINE.match(line)]:
            raise NotSilentError("\n".join(foreign))
        return done.returncode, done.stdout

    return run


def outcomes(status, output):
    found = {}
    for word, name in RESULT.findall(output):
        found.setdefault(word, set()).add(name)
    assert status == bool(found.keys() & {"failed", "crashed", "hung"}), output
    print(output)
    return found


@pytest.fixture
def suite(run, built):
    program, backend = built / "../prefix/bin/tallyheap-check", "example/libvulkan_backend.so"
    return lambda *rule, **options: outcomes(*run(program, built / backend, *rule, **options))


@pytest.fixture
def scenarios(run, built):
    command = (built / "vulkan_scenarios", built / "example/kernel.spv", "0")
    return lambda *names, **options: outcomes(*run(*command, *names, **options))


def test_the_suite_on_lavapipe_finds_nothing_and_cannot_judge_stream_order(suite):
    found = suite()
    assert found.keys() == {"passed", "skipped", "inconclusive"}
    assert found["skipped"] == FOR_OTHER_DESIGNS
    assert {"exact-work", "aliasing", "release-returns", "pool-stitching"} <= found["passed"]
    assert {"event-query", "stream-wait", "pool-handover"} <= found["inconclusive"]


def test_the_example_program_prints_what_the_manual_says(run, built):
    status, output = run(built / "example/use_vulkan", built / "example/kernel.spv")
    assert (status, output) == (
        0,
        "3 holes served 12 MiB, with 24 MiB held at most and 0 words wrong\n",
    )
    assert output in (ROOT / "docs/porting.md").read_text()


@pytest.mark.parametrize(
    ("card", "skipped"),
    [
        (None, set()),
        ("", set()),
        ("one-family no-aliasing", {"stitching-on-a-stopped-device"}),
        ("no-residency", STITCHING),
    ],
)
def test_shaders_read_the_right_bytes(scenarios, card, skipped):
    found = scenarios(*WITH_SHADERS, card=card)
    assert found.pop("skipped", set()) == skipped
    assert found == {"passed": WITH_SHADERS - skipped}


def test_a_call_that_fails_loses_nothing(scenarios):
    """It covers segments and extents, and opens a device for each call, so one card is enough."""
    assert scenarios("failures", card="") == {"passed": {"failures"}}


@pytest.mark.parametrize(
    ("card", "complaint"),
    [("drops-barriers", "SYNC-HAZARD-"), ("leaks-buffers", "VUID-vkDestroyDevice-device-")],
)
def test_a_run_fails_when_the_layers_speak(suite, card, complaint):
    """Lavapipe gives the right bytes all the same."""
    assert suite("exact-work", card=card, VK_INSTANCE_LAYERS="").keys() == {"passed"}
    with pytest.raises(NotSilentError, match=complaint):
        suite("exact-work", card=card)


@pytest.mark.parametrize(
    ("card", "rule"),
    [("drops-bind-waits", "map-comes-first"), ("drops-stream-waits", "stream-wait")],
)
def test_on_the_card_a_missing_wait_breaks_its_rule(suite, card, rule):
    assert suite(rule, card=card, VK_INSTANCE_LAYERS="")["passed"] == {"table"}


def test_a_device_that_is_not_there_is_named(run, built):
    with pytest.raises(NotSilentError, match="no device has that index"):
        run(built / "example/use_vulkan", built / "example/kernel.spv", "1")
    with pytest.raises(NotSilentError, match="no Vulkan driver was found"):
        run(built / "example/use_vulkan", built / "example/kernel.spv", VK_DRIVER_FILES="/absent")


@pytest.fixture
def check_gpu(tmp_path):
    """Its folder is kept. The part needs only the library, which builds sooner unoptimised."""
    folder = BUILD / "test-cache/vulkan-check-gpu"
    shutil.rmtree(folder / "vulkan", ignore_errors=True)
    options = ("-DTALLYHEAP_BUILD_CLI=OFF", "-DCMAKE_BUILD_TYPE=None")
    build("cmake", "-S", ROOT, "-B", folder / "library", *options)

    def check_gpu(**variables):
        settings = {"PARTS": "vulkan", "REPORT": tmp_path / "report.md", "PYTHON": sys.executable}
        environment = LAVAPIPE | LIBRARIES | settings | variables
        done = subprocess.run([ROOT / "scripts/check-gpu", folder, "2"], env=environment)
        return done.returncode, (tmp_path / "report.md").read_text()

    return check_gpu


def test_check_gpu_takes_no_software_driver_for_a_gpu(check_gpu):
    status, report = check_gpu()
    assert (status, "**Skipped**: Vulkan has no GPU here" in report) == (2, True)


def test_check_gpu_says_that_it_lacks_the_headers(check_gpu, tmp_path):
    hiding = tmp_path / "hiding.cmake"
    hiding.write_text(
        "set(CMAKE_FIND_ROOT_PATH /absent)\nset(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)\n"
    )
    status, report = check_gpu(STANDIN="1", CMAKE_TOOLCHAIN_FILE=hiding)
    assert (status, "**Skipped**: the headers of Vulkan 1.3 were not found" in report) == (2, True)


def test_check_gpu_passes_every_rule_on_the_card_and_hears_the_layers(check_gpu, built):
    """The leak breaks no rule, so this is also the suite's run on several queues."""
    status, report = check_gpu(
        STANDIN="1", LD_PRELOAD=built / "libvulkan_card.so", TRAITS="leaks-buffers"
    )
    assert status == 1
    assert set(re.findall(r"^- Skipped: ([\w-]+)", report, re.MULTILINE)) == FOR_OTHER_DESIGNS
    assert "- Inconclusive" not in report
    (failure,) = re.findall(r"^- Failed: (.*)", report, re.MULTILINE)
    assert re.fullmatch(r"the validation layers reported VUID-vkDestroyDevice-device-\d+", failure)
    for check in ("stream-wait", "map-no-wait", "pool-stitching", "stitching"):
        assert f"    passed   {check}" in report
