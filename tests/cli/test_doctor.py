"""tallyheap doctor, with stand-in drivers and with frameworks that are absent or broken."""

import json
import os
import subprocess
import sys

import pytest


@pytest.fixture
def bare_python(tmp_path):
    """A Python that sees no package but those in tmp_path."""
    script = tmp_path / "python"
    script.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" -S "$@"\n')
    script.chmod(0o755)
    return script


@pytest.fixture
def doctor(cli, program, tmp_path):
    def run(*arguments, python="/absent/python", **variables):
        drivers = f"{tmp_path}:{program.parents[1] / 'standins'}"
        # No OpenCL driver of this machine's takes part.
        environment = {"LD_LIBRARY_PATH": drivers, "OCL_ICD_VENDORS": str(tmp_path), **variables}
        return cli("doctor", "--python", python, *arguments, env=os.environ | environment)

    return run


def findings(done, status):
    assert done.returncode == status, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report.pop("version")
    return {section: {f["name"]: f for f in listed} for section, listed in report.items()}


def states(section):
    return {name: finding["state"] for name, finding in section.items()}


def fake_driver(folder, source):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.fixture
def needs_plain_build(program):
    if b"__asan_init" in program.read_bytes():
        pytest.skip("Python cannot load a library that is built with a sanitizer")


def test_it_lists_each_device_and_says_what_to_do_about_the_rest(doctor):
    found = findings(doctor("--json", TALLYHEAP_STANDIN="devices:3,capacity:67108864"), 0)
    assert states(found["drivers"]) == dict.fromkeys(("cpu", "cuda", "ascend", "hip"), "ok") | {
        "opencl": "missing"
    }
    cards = [f"{kind}:{index}" for kind in ("cuda", "ascend", "hip") for index in range(3)]
    assert states(found["devices"]) == dict.fromkeys(["cpu", *cards], "ok")
    card = found["devices"]["cuda:2"]
    assert (card["total_bytes"], card["free_bytes"]) == (64 << 20, 64 << 20)
    assert card["virtual_memory"] and card["identity"].startswith("GPU-")
    assert "ICD" in found["drivers"]["opencl"]["advice"]
    assert states(found["frameworks"]) == {"python": "missing"}
    assert "--python" in found["frameworks"]["python"]["advice"]


def test_the_text_says_the_same(doctor):
    done = doctor(TALLYHEAP_CONF="limit:8GiB")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "TALLYHEAP_CONF ok limit:8GiB" in lines
    assert any(line.startswith("cuda:1 ok 1.00 GiB free of 1.00 GiB, has virt") for line in lines)
    assert "-> Name the Python of your job with --python." in lines
    assert (done.returncode, lines[-1]) == (0, "Nothing is broken.")


def test_a_driver_without_devices_is_missing_and_a_full_device_is_broken(doctor):
    found = findings(doctor("--json", TALLYHEAP_STANDIN="devices:0"), 0)
    assert found["drivers"]["cuda"]["state"] == "missing"
    assert list(found["devices"]) == ["cpu"]
    card = findings(doctor("--json", TALLYHEAP_STANDIN="capacity:0"), 1)["devices"]["cuda:0"]
    assert card["state"] == "broken" and "tallyheap ps" in card["advice"]


def test_a_bad_setting_is_one_finding(doctor):
    found = findings(doctor("--json", TALLYHEAP_CONF="limt:\udcff"), 1)
    assert "limt" in found["settings"]["TALLYHEAP_CONF"]["detail"]
    assert set(states(found["devices"]).values()) == {"ok"}


@pytest.mark.parametrize(
    ("start", "detail"),
    [("", "too old"), ("__builtin_abort();", "crashed"), ("pause();", "no answer within 3 s")],
)
def test_a_bad_driver_is_broken_and_the_others_are_still_tried(doctor, tmp_path, start, detail):
    source = f"int pause(void); __attribute__((constructor)) void start(void) {{ {start} }}"
    fake_driver(tmp_path, source)
    drivers = findings(doctor("--json", "--timeout", 3), 1)["drivers"]
    assert drivers["cuda"]["state"] == "broken" and detail in drivers["cuda"]["detail"]
    assert drivers["hip"]["state"] == "ok"


@pytest.mark.usefixtures("needs_plain_build")
def test_frameworks_that_are_absent_are_no_fault(doctor, bare_python):
    found = findings(doctor("--json", python=bare_python), 0)
    absent = dict.fromkeys(("numpy", "torch", "cupy", "torch_npu", "onnxruntime"), "missing")
    assert states(found["frameworks"]) == {"python": "ok", **absent}
    assert found["adapters"] == {}


@pytest.mark.usefixtures("needs_plain_build")
def test_frameworks_that_fail_crash_or_print_are_told_apart(doctor, bare_python, tmp_path):
    (tmp_path / "numpy.py").write_text("print('chatter'); __version__ = '1.20.0'")
    (tmp_path / "torch.py").write_text("raise ImportError('libc10.so is gone')")
    (tmp_path / "cupy.py").write_text("import os; os.abort()")
    found = findings(doctor("--json", python=bare_python), 1)
    assert found["frameworks"]["numpy"]["version"] == "1.20.0"
    assert "too old" in found["adapters"]["numpy"]["detail"]
    assert "libc10.so is gone" in found["frameworks"]["torch"]["detail"]
    assert "crashed" in found["frameworks"]["cupy"]["detail"]


def test_a_program_that_is_no_python_is_broken(doctor):
    python = findings(doctor("--json", python="true"), 1)["frameworks"]["python"]
    assert (python["state"], python["detail"]) == ("broken", "it gave no answer")


def test_it_takes_no_operand(cli):
    assert cli("doctor", "cuda").returncode == 2
