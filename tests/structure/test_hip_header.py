"""The HIP backend's own declarations agree with AMD's header, of which Triton ships a copy."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

OUR_HEADER = "src/backend/hip/api.h"
CONSTANTS = {
    "ERROR_OUT_OF_MEMORY": "hipErrorOutOfMemory",
    "ERROR_NO_DEVICE": "hipErrorNoDevice",
    "ERROR_NOT_READY": "hipErrorNotReady",
    "ERROR_PEER_ACCESS_ALREADY_ENABLED": "hipErrorPeerAccessAlreadyEnabled",
    "ERROR_STREAM_CAPTURE_IMPLICIT": "hipErrorStreamCaptureImplicit",
    "ERROR_CAPTURED_EVENT": "hipErrorCapturedEvent",
    "ALLOCATION_TYPE_PINNED": "hipMemAllocationTypePinned",
    "LOCATION_TYPE_DEVICE": "hipMemLocationTypeDevice",
    "ACCESS_READ_WRITE": "hipMemAccessFlagsProtReadWrite",
    "GRANULARITY_MINIMUM": "hipMemAllocationGranularityMinimum",
    "HOST_MALLOC_PORTABLE": "hipHostMallocPortable",
    "EVENT_DISABLE_TIMING": "hipEventDisableTiming",
    "STREAM_NON_BLOCKING": "hipStreamNonBlocking",
    "CAPTURE_STATUS_NONE": "hipStreamCaptureStatusNone",
    "MEMCPY_DEFAULT": "hipMemcpyDefault",
    "STREAM_PER_THREAD": "hipStreamPerThread",
}
TYPES = {
    "th_hip_location": "hipMemLocation",
    "th_hip_properties": "hipMemAllocationProp",
    "th_hip_access": "hipMemAccessDesc",
}
FIELDS = [
    ("th_hip_location", "type", "type"),
    ("th_hip_location", "id", "id"),
    ("th_hip_properties", "type", "type"),
    ("th_hip_properties", "requested_handle_type", "requestedHandleType"),
    ("th_hip_properties", "location", "location"),
    ("th_hip_properties", "is_rdma_capable", "allocFlags.gpuDirectRDMACapable"),
    ("th_hip_access", "location", "location"),
    ("th_hip_access", "flags", "flags"),
]
# We write HIP's enums as int and its handles as void *, so the header is made to do the same.
OUR_SPELLINGS = {
    "int": "hipError_t hipMemcpyKind hipStreamCaptureMode hipStreamCaptureStatus"
    " hipMemAllocationGranularity_flags",
    "void *": "hipStream_t hipEvent_t hipMemGenericAllocationHandle_t",
    **TYPES,
}
PREAMBLE = """
#include "api.h"
#include <hip/hip_runtime_api.h>
#define SAME(ours, theirs, what) _Static_assert((long)(ours) == (long)(theirs), "differs: " what);
SAME(2, hipStreamCaptureModeRelaxed, "hipStreamCaptureModeRelaxed")
#define FUNCTION(result, name, ...) \\
    SAME(1, __builtin_types_compatible_p(__typeof__(their_##name), result(__VA_ARGS__)), #name)
"""


def respelled_prototype(amd_header, name):
    assert not re.search(rf"#\s*define\s+{name}\b", amd_header), f"{name} has a newer version"
    found = re.search(rf"^(hipError_t|const char\*|int) {name}\(([^;{{]*)\);", amd_header, re.M)
    assert found, f"AMD's header lacks {name}"
    prototype = f"{found[1]} their_{name}({found[2]});".replace(" = NULL", "")
    for ours, theirs in OUR_SPELLINGS.items():
        prototype = re.sub(rf"\b({'|'.join(theirs.split())})\b", ours, prototype)
    return prototype


def checking_program(header, amd_header):
    lines = [PREAMBLE]
    for ours in set(re.findall(r"TH_HIP_(\w+)", header)) - {"FUNCTIONS", "VERSION_6"}:
        lines.append(f'SAME(TH_HIP_{ours}, {CONSTANTS[ours]}, "{CONSTANTS[ours]}")')
    for ours, theirs in TYPES.items():
        lines.append(f'SAME(sizeof({ours}), sizeof({theirs}), "{theirs}")')
    for struct, ours, theirs in FIELDS:
        offsets = f"offsetof({struct}, {ours}), offsetof({TYPES[struct]}, {theirs})"
        lines.append(f'SAME({offsets}, "{TYPES[struct]}.{theirs}")')
    lines += [respelled_prototype(amd_header, name) for name in re.findall(r", (hip\w+),", header)]
    return "\n".join([*lines, "TH_HIP_FUNCTIONS(FUNCTION)"])


def complaints_about(header, folder):
    include = Path(sysconfig.get_path("platlib")) / "triton/backends/amd/include"
    amd_header = include / "hip/hip_runtime_api.h"
    assert amd_header.is_file(), "no hip_runtime_api.h: pip install triton"
    (folder / "api.h").write_text(header)
    (folder / "check.c").write_text(checking_program(header, amd_header.read_text()))
    options = ["-fsyntax-only", "-D__HIP_PLATFORM_AMD__", "-isystem", include]
    finished = subprocess.run(
        ["cc", *options, folder / "check.c"], capture_output=True, text=True, check=False
    )
    return finished.stderr if finished.returncode else ""


def test_our_declarations_agree_with_amds(root, tmp_path):
    assert complaints_about((root / OUR_HEADER).read_text(), tmp_path) == ""


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("NOT_READY = 600", "NOT_READY = 601", "hipErrorNotReady"),
        ("int type;\n    int id;", "int id;\n    int type;", "hipMemLocation.id"),
        ("hipMemUnmap, void *, size_t", "hipMemUnmap, void *, int", "hipMemUnmap"),
    ],
)
def test_a_wrong_declaration_is_found(root, tmp_path, right, wrong, complaint):
    header = (root / OUR_HEADER).read_text()
    assert right in header
    assert f'"differs: {complaint}"' in complaints_about(header.replace(right, wrong), tmp_path)
