"""Prints what the driver says of its cards, as JSON. A program, since a driver may hang."""

import ctypes
import json
import sys
from typing import Any

_CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_ACL_HBM_MEM = 1


def ask_cuda() -> dict[str, Any]:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: object) -> None:
        if code := getattr(driver, function)(*arguments):
            name = ctypes.c_char_p(b"an error")
            driver.cuGetErrorName(code, ctypes.byref(name))
            raise OSError(f"{function} gave {(name.value or b'an error').decode()} ({code})")

    def number(function: str, *arguments: int) -> int:
        value = ctypes.c_int64()
        call(function, ctypes.byref(value), *arguments)
        return value.value

    def describe(device: int) -> str:
        name = ctypes.create_string_buffer(256)
        call("cuDeviceGetName", name, len(name), device)
        major, minor = (number("cuDeviceGetAttribute", each, device) for each in _CAPABILITY)
        gib = number("cuDeviceTotalMem_v2", device) / 2**30
        return f"{name.value.decode()}, {gib:.1f} GiB, compute capability {major}.{minor}"

    call("cuInit", 0)
    cards = [describe(number("cuDeviceGet", i)) for i in range(number("cuDeviceGetCount"))]
    version = number("cuDriverGetVersion")
    return {"cards": cards, "cuda": f"{version // 1000}.{version % 1000 // 10}"}


def ask_ascend() -> dict[str, Any]:
    try:
        driver = ctypes.CDLL("libacl_rt.so")
    except OSError:
        driver = ctypes.CDLL("libascendcl.so")
    driver.aclrtGetSocName.restype = ctypes.c_char_p

    def call(function: str, *arguments: object) -> None:
        if code := getattr(driver, function)(*arguments):
            raise OSError(f"{function} gave {code}")

    # A machine has chips of one kind, so only the first is opened.
    count, free, total = ctypes.c_uint32(), ctypes.c_size_t(), ctypes.c_size_t()
    call("aclInit", None)
    call("aclrtGetDeviceCount", ctypes.byref(count))
    if count.value == 0:
        return {}
    call("aclrtSetDevice", 0)
    call("aclrtGetMemInfo", _ACL_HBM_MEM, ctypes.byref(free), ctypes.byref(total))
    name = (driver.aclrtGetSocName() or b"unnamed").decode()
    call("aclrtResetDevice", 0)
    return {"cards": [f"{name}, {total.value / 2**30:.1f} GiB"] * count.value}


if __name__ == "__main__":
    try:
        print(json.dumps(ask_ascend() if sys.argv[1] == "npu" else ask_cuda()))
    except (OSError, AttributeError) as error:
        print(json.dumps({"trouble": str(error)}))
