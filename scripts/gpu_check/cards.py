"""Prints what the driver says of its cards, as JSON. A program, since a driver may hang."""

import ctypes
import json
from typing import Any

_CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


def ask_driver() -> dict[str, Any]:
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


if __name__ == "__main__":
    try:
        print(json.dumps(ask_driver()))
    except (OSError, AttributeError) as error:
        print(json.dumps({"trouble": str(error)}))
