import shutil
import sys
import sysconfig

TAKES_OVER = """
import numpy, tallyheap, torch
tensor, array = torch.empty(1000, dtype=torch.uint8), numpy.empty(24, numpy.uint8)
maps = open("/proc/self/maps").read().split()
print(tallyheap.stats().peak_requested_bytes >= 1024, *{m for m in maps if "libtallyheap.so" in m})
"""


def test_pip_brings_the_typed_package_the_library_and_the_program(checkout, succeed, tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(checkout, source, ignore=shutil.ignore_patterns(".*", "build*", "shared"))
    succeed(sys.executable, "-m", "venv", "--without-pip", venv)
    python, program = venv / "bin/python", venv / "bin/tallyheap"
    succeed(sys.executable, "-m", "pip", "--python", python, "install", source)
    shutil.rmtree(source)

    (package,) = venv.glob("lib/python*/site-packages/tallyheap")
    assert (package / "py.typed").exists()
    version = succeed(python, "-c", "import tallyheap; print(tallyheap.__version__)").stdout.strip()
    assert (package.parent / f"tallyheap-{version}.dist-info").is_dir()
    assert succeed(program, "--version").stdout == f"tallyheap {version}\n"

    # The launcher is Python, which must not leak its ignored signals to the program.
    ignored = ("grep", "SigIgn", "/proc/self/status")
    assert succeed(program, "run", *ignored).stdout == succeed(*ignored).stdout

    # The frameworks, and the Python that runs them, belong to another environment.
    finished = succeed(program, "run", "--", sys.executable, "-c", TAKES_OVER)
    assert finished.stdout.split() == ["True", str(package.resolve() / "lib/libtallyheap.so.0")]
    assert "without it" not in finished.stderr and "peak committed" in finished.stderr

    script = "import tallyheap; tallyheap.numpy.install()"
    succeed(python, "-c", script, PYTHONPATH=sysconfig.get_path("platlib"))
