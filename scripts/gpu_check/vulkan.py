"""The Vulkan example on this machine's driver, under Khronos' validation layers if it has them."""

import json
import re
import sys
from pathlib import Path

import builds
from trial import Trial, require

_LAYER = "VK_LAYER_KHRONOS_validation"
_VALIDATION: dict[str, object] = {
    "VK_INSTANCE_LAYERS": _LAYER,
    "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
    "VK_KHRONOS_VALIDATION_REPORT_FLAGS": "error,warn",
}
_COMPLAINT = re.compile(r"Validation (?:Error|Warning): \[ (\S+) \]")


def _choose_device(trial: Trial) -> tuple[int, bool]:
    """Gives its index, and whether the layers are there. Only a rehearsal takes a CPU."""
    _, output = trial.capture(sys.executable, Path(__file__).with_name("vulkan_devices.py"))
    answers = re.findall(r"^\{.*\}$", output, re.MULTILINE)
    require(answers, "Vulkan cannot be used here: a driver crashed")
    found = json.loads(answers[-1])
    require("trouble" not in found, f"Vulkan cannot be used here: {found.get('trouble')}")
    wants_cpu = trial.settings.on_standin
    fitting = [i for i, (_, is_cpu) in enumerate(found["devices"]) if is_cpu == wants_cpu]
    require(fitting, f"Vulkan has no {'software device' if wants_cpu else 'GPU'} here")
    trial.say(f"Vulkan's device {fitting[0]} is {found['devices'][fitting[0]][0]}")
    return fitting[0], _LAYER in found["layers"]


def check(trial: Trial) -> None:
    index, has_layers = _choose_device(trial)
    built = builds.vulkan(trial)
    variables = _VALIDATION if has_layers else {}
    suite = builds.library(trial) / "bin/tallyheap-check"
    trial.run(suite, f"{built}/example/libvulkan_backend.so:{index}", variables=variables)
    if (shader := built / "example/kernel.spv").exists():
        trial.run(built / "vulkan_scenarios", shader, str(index), variables=variables)
    else:
        trial.say("skipped  the scenarios with shaders: glslang was not found")

    complaints = sorted(set(_COMPLAINT.findall("\n".join(trial.lines))))
    if not has_layers:
        trial.say("skipped  validation: Khronos' layers were not found")
    elif complaints:
        trial.say(f"failed   the validation layers reported {', '.join(complaints)}")
    else:
        trial.say("passed   the validation layers were silent")
