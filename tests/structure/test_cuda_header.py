"""The CUDA backend's own declarations agree with NVIDIA's cuda.h, as a compiler sees them."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

OUR_HEADER = "src/backend/cuda/api.h"
TYPES = {
    "context": "CUcontext",
    "stream": "CUstream",
    "event": "CUevent",
    "address": "CUdeviceptr",
    "extent": "CUmemGenericAllocationHandle",
    "attribute": "CUdevice_attribute",
    "granularity_kind": "CUmemAllocationGranularity_flags",
    "capture_mode": "CUstreamCaptureMode",
    "capture_status": "CUstreamCaptureStatus",
    "result": "CUresult",
    "handle_type": "CUmemAllocationHandleType",
    "ipc_handle": "CUipcMemHandle",
    "uuid": "CUuuid",
    "location": "CUmemLocation",
    "properties": "CUmemAllocationProp",
    "access": "CUmemAccessDesc",
}
FIELDS = [
    ("uuid", "bytes", "bytes"),
    ("location", "type", "type"),
    ("location", "id", "id"),
    ("properties", "type", "type"),
    ("properties", "requested_handle_types", "requestedHandleTypes"),
    ("properties", "location", "location"),
    ("properties", "win32_metadata", "win32HandleMetaData"),
    ("properties", "compression_type", "allocFlags.compressionType"),
    ("properties", "is_rdma_capable", "allocFlags.gpuDirectRDMACapable"),
    ("properties", "usage", "allocFlags.usage"),
    ("access", "location", "location"),
    ("access", "flags", "flags"),
]
PREAMBLE = """
#include "api.h"
#include <cuda.h>
#define SAME(ours, theirs, what) _Static_assert((long)(ours) == (long)(theirs), "differs: " what);
#define CONSTANT(name, value) SAME(value, name, #name)
TH_CUDA_CONSTANTS(CONSTANT)
SAME(TH_CU_STREAM_PER_THREAD, CU_STREAM_PER_THREAD, "CU_STREAM_PER_THREAD")
SAME(2, CU_STREAM_CAPTURE_MODE_RELAXED, "CU_STREAM_CAPTURE_MODE_RELAXED")
"""
# cuda.h renames some functions with macros, and the driver keeps an older one under the plain name.
FUNCTIONS = """
#define TEXT(name) #name
#define FUNCTION(name, ...) \\
    SAME(sizeof #name, sizeof TEXT(name), #name " has a newer version") \\
    SAME(1, __builtin_types_compatible_p(__typeof__(name), CUresult(__VA_ARGS__)), #name)
TH_CUDA_FUNCTIONS(FUNCTION)
"""


def checking_program():
    lines = [PREAMBLE]
    for ours, theirs in TYPES.items():
        lines.append(f'SAME(sizeof(th_cu_{ours}), sizeof({theirs}), "{theirs}")')
    for struct, ours, theirs in FIELDS:
        sides = [(f"th_cu_{struct}", ours), (TYPES[struct], theirs)]
        for measure in ("offsetof({}, {})", "sizeof((({} *)0)->{})"):
            pair = ", ".join(measure.format(*side) for side in sides)
            lines.append(f'SAME({pair}, "{TYPES[struct]}.{theirs}")')
    lines += [f"#define th_cu_{ours} {theirs}" for ours, theirs in TYPES.items()]
    return "\n".join([*lines, FUNCTIONS])


@pytest.fixture(scope="module")
def complaints_about(tmp_path_factory):
    """Compiles a text of our header against the cuda.h of NVIDIA's package, or of a toolkit."""
    places = list(Path(sysconfig.get_path("platlib")).glob("nvidia/cu1*/include"))
    if nvcc := shutil.which("nvcc"):
        places.append(Path(nvcc).resolve().parents[1] / "include")
    places = [place for place in places if (place / "cuda.h").is_file()]
    assert places, "no cuda.h: pip install nvidia-cuda-runtime"
    folder = tmp_path_factory.mktemp("cuda")
    (folder / "check.c").write_text(checking_program())

    def compile_with(header):
        (folder / "api.h").write_text(header)
        command = ["cc", "-fsyntax-only", "-isystem", places[0], folder / "check.c"]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        return finished.stderr if finished.returncode else ""

    return compile_with


def test_our_declarations_agree_with_nvidias(root, complaints_about):
    header = (root / OUR_HEADER).read_text()
    assert set(re.findall(r"th_cu_(\w+)", header)) == set(TYPES)
    assert complaints_about(header) == ""


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("NOT_READY, 600", "NOT_READY, 601", "CUDA_ERROR_NOT_READY"),
        ("int type;\n    int id;", "int id;\n    int type;", "CUmemLocation.id"),
        ("typedef uint64_t", "typedef uint32_t", "CUdeviceptr"),
        ("Record, th_cu_event, th_cu_stream", "Record, th_cu_stream, th_cu_event", "cuEventRecord"),
        ("cuMemAlloc_v2", "cuMemAlloc", "cuMemAlloc has a newer version"),
    ],
)
def test_a_wrong_declaration_is_found(root, complaints_about, right, wrong, complaint):
    header = (root / OUR_HEADER).read_text()
    assert right in header
    assert f'"differs: {complaint}"' in complaints_about(header.replace(right, wrong))
