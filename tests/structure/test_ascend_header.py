"""Our declarations of AscendCL agree with Huawei's headers, of which torch-npu ships a copy."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

OUR_HEADER = "src/backend/ascend/api.h"
CHECKS_HEADER = "tests/gpu/ascend_driver.h"
# The others are called as ours are, without the prefix.
CONSTANTS = {
    "ERROR_NOT_SUPPORTED": "ACL_ERROR_RT_FEATURE_NOT_SUPPORT",
    "ERROR_OUT_OF_MEMORY": "ACL_ERROR_RT_MEMORY_ALLOCATION",
    "ERROR_DEVICE_OUT_OF_MEMORY": "ACL_ERROR_RT_DEVICE_OOM",
    "MALLOC_HUGE_FIRST": "ACL_MEM_MALLOC_HUGE_FIRST",
    "LOCATION_TYPE_DEVICE": "ACL_MEM_LOCATION_TYPE_DEVICE",
    "ACCESS_READ_WRITE": "ACL_RT_MEM_ACCESS_FLAGS_READWRITE",
    "GRANULARITY_MINIMUM": "ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM",
    "EVENT_RECORDED_COMPLETE": "ACL_EVENT_RECORDED_STATUS_COMPLETE",
    "CAPTURE_STATUS_NONE": "ACL_MODEL_RI_CAPTURE_STATUS_NONE",
    "CAPTURE_MODE_GLOBAL": "ACL_MODEL_RI_CAPTURE_MODE_GLOBAL",
}
TYPES = {
    "th_acl_location": "aclrtMemLocation",
    "th_acl_properties": "aclrtPhysicalMemProp",
    "th_acl_access": "aclrtMemAccessDesc",
    "th_acl_uuid": "aclrtUuid",
}
FIELDS = {
    "th_acl_location": {"id": "id", "type": "type"},
    "th_acl_properties": {
        "handle_type": "handleType",
        "allocation_type": "allocationType",
        "memory_kind": "memAttr",
        "location": "location",
        "reserved": "reserve",
    },
    "th_acl_access": {"flags": "flags", "location": "location"},
    "th_acl_uuid": {"bytes": "bytes"},
}
# We write these enums as int.
ENUMS = [
    "aclrtMemAttr",
    "aclrtMemMallocPolicy",
    "aclrtMemGranularityOptions",
    "aclrtEventRecordedStatus",
    "aclrtStreamStatus",
    "aclrtMemcpyKind",
    "aclmdlRICaptureStatus",
    "aclmdlRICaptureMode",
]
PREAMBLE = """
#include "check.h"
#include <acl/acl.h>
#define SAME(ours, theirs, what) _Static_assert((long)(ours) == (long)(theirs), "differs: " what);
SAME(2, ACL_MODEL_RI_CAPTURE_MODE_RELAXED, "ACL_MODEL_RI_CAPTURE_MODE_RELAXED")
SAME(0, ACL_MEM_HANDLE_TYPE_NONE, "ACL_MEM_HANDLE_TYPE_NONE")
SAME(0, ACL_MEM_ALLOCATION_TYPE_PINNED, "ACL_MEM_ALLOCATION_TYPE_PINNED")
#define FUNCTION(need, result, name, ...) \\
    SAME(1, __builtin_types_compatible_p(__typeof__(their_##name), result(__VA_ARGS__)), #name)
"""


def respelled_prototype(their_text, name):
    found = re.search(rf"ACL_FUNC_VISIBILITY\s+([\w *]+?)\b{name}\(([^;{{]*)\);", their_text)
    assert found, f"Huawei's headers lack {name}"
    prototype = f"{found[1]} their_{name}({found[2].strip() or 'void'});"
    for ours, theirs in {"int": "|".join(ENUMS), **TYPES}.items():
        prototype = re.sub(rf"\b({theirs})\b", ours, prototype)
    return prototype


def checking_program(our_text, their_text):
    lines = [PREAMBLE]
    for ours, name in re.findall(r"\b((?:TH|CHECK)_ACL_(\w+)) =", our_text):
        theirs = CONSTANTS.get(name, f"ACL_{name}")
        # A variable is no constant to C, so its value takes its place.
        variable = re.search(rf"static const int {theirs} = (\d+);", their_text)
        lines.append(f'SAME({ours}, {variable[1] if variable else theirs}, "{theirs}")')
    for ours, theirs in [*TYPES.items(), *(("int", each) for each in ENUMS)]:
        lines.append(f'SAME(sizeof({ours}), sizeof({theirs}), "{theirs}")')
    for struct, fields in FIELDS.items():
        for ours, theirs in fields.items():
            offsets = f"offsetof({struct}, {ours}), offsetof({TYPES[struct]}, {theirs})"
            lines.append(f'SAME({offsets}, "{TYPES[struct]}.{theirs}")')
    lines += [
        respelled_prototype(their_text, name) for name in re.findall(r", (acl\w+),", our_text)
    ]
    return "\n".join([*lines, "TH_ACL_FUNCTIONS(FUNCTION)", "CHECK_ACL_FUNCTIONS(FUNCTION)"])


def complaints_about(header, root, folder):
    include = Path(sys.prefix, "include")
    assert (include / "acl/acl_rt.h").is_file(), "no acl_rt.h: make acl-headers"
    their_text = "".join(path.read_text("utf-8") for path in sorted(include.glob("acl/*.h")))
    our_text = header + re.sub("#include .*", "", (root / CHECKS_HEADER).read_text())
    (folder / "check.h").write_text(our_text)
    (folder / "check.c").write_text(checking_program(our_text, their_text))
    command = ["cc", "-fsyntax-only", "-isystem", include, folder / "check.c"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    return finished.stderr if finished.returncode else ""


def test_our_declarations_agree_with_huaweis(root, tmp_path):
    assert complaints_about((root / OUR_HEADER).read_text(), root, tmp_path) == ""


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("COMPLETE = 1", "COMPLETE = 0", "ACL_EVENT_RECORDED_STATUS_COMPLETE"),
        ("uint32_t id;\n    int type;", "int type;\n    uint32_t id;", "aclrtMemLocation.id"),
        ("aclrtUnmapMem, void *", "aclrtUnmapMem, void *, size_t", "aclrtUnmapMem"),
    ],
)
def test_a_wrong_declaration_is_found(root, tmp_path, right, wrong, complaint):
    header = (root / OUR_HEADER).read_text()
    assert right in header
    complaints = complaints_about(header.replace(right, wrong), root, tmp_path)
    assert f'"differs: {complaint}"' in complaints
