"""Prints what the Vulkan loader finds, as JSON. A program, since a driver may hang."""

import ctypes
import json
import struct
from typing import Any

_MOST = 64
_INSTANCE_CREATE_INFO = struct.pack("I60x", 1)  # its sType, and nothing else
_LAYER = struct.Struct("256s264x")  # VkLayerProperties
_DEVICE = struct.Struct("16xI256s2048x")  # VkPhysicalDeviceProperties, with room to spare
_TYPE_CPU = 4


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def ask_loader() -> dict[str, Any]:
    loader = ctypes.CDLL("libvulkan.so.1")

    def call(function: str, *arguments: object) -> None:
        if (code := getattr(loader, function)(*arguments)) < 0:
            raise OSError(f"{function} gave {code}")

    def describe(handle: int | None) -> tuple[str, bool]:
        properties = ctypes.create_string_buffer(_DEVICE.size)
        loader.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
        kind, name = _DEVICE.unpack(properties.raw)
        return _text(name), kind == _TYPE_CPU

    count, listed = ctypes.c_uint32(_MOST), ctypes.create_string_buffer(_MOST * _LAYER.size)
    call("vkEnumerateInstanceLayerProperties", ctypes.byref(count), listed)
    layers = [_text(name) for (name,) in _LAYER.iter_unpack(listed.raw)][: count.value]
    instance, handles, count.value = ctypes.c_void_p(), (ctypes.c_void_p * _MOST)(), _MOST
    call("vkCreateInstance", _INSTANCE_CREATE_INFO, None, ctypes.byref(instance))
    call("vkEnumeratePhysicalDevices", instance, ctypes.byref(count), handles)
    return {"devices": [describe(handle) for handle in handles[: count.value]], "layers": layers}


if __name__ == "__main__":
    try:
        print(json.dumps(ask_loader()))
    except (OSError, AttributeError) as error:
        print(json.dumps({"trouble": str(error)}))
