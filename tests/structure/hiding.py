"""Command prefixes that hide the program's outside libraries from that one command."""

import functools
import subprocess
from pathlib import Path

# The compiler and NumPy themselves load some of the shared libraries, so those stay at build time.
BUILD_FILES = (
    "bin/*pkg-config",
    "bin/*pkgconf",
    "include/jansson*.h",
    "include/zlib.h",
    "include/elfutils",
    "share/javascript/dygraphs",
    *(f"lib/*/lib{name}.{kind}" for name in ("jansson", "z", "dw") for kind in ("so", "a")),
)
RUN_FILES = tuple(f"lib/*/lib{name}[.-]*" for name in ("jansson", "z", "dw", "elf", "lzma", "bz2"))

# To overlayfs, the device 0:0 in an upper layer means that the file is absent. The mounts are
# read-only over /usr, and end with the command's own namespace.
SCRIPT = """
layer=$1 files=$2
shift 2
mount -t tmpfs none "$layer"
for file in $files; do
    mkdir -p "$layer/${file%/*}"
    mknod "$layer/$file" c 0 0
done
mount -t overlay none -o "lowerdir=$layer:/usr" /usr
exec "$@"
"""


def _prefix(empty_folder, patterns):
    files = {str(path.relative_to("/usr")) for each in patterns for path in Path("/usr").glob(each)}
    namespace = ("unshare", "--map-root-user", "--mount")
    return (*namespace, "sh", "-ec", SCRIPT, "hide", empty_folder, " ".join(sorted(files)))


@functools.cache
def obstacle(empty_folder):
    """Why nothing can be hidden on this machine, or None."""
    command = (*at_build_time(empty_folder), "true")
    trial = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"cannot hide system libraries: {trial.stderr.strip()}" if trial.returncode else None


def at_build_time(empty_folder):
    return _prefix(empty_folder, BUILD_FILES)


def at_run_time(empty_folder):
    return _prefix(empty_folder, BUILD_FILES + RUN_FILES)
