"""Where PyTorch's CUDA build can run: on the stand-in, and on a GPU if there is one."""

import os
import subprocess
import sys
from dataclasses import dataclass

import standin

_ASK_DRIVER = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"
HAS_GPU = subprocess.run([sys.executable, "-c", _ASK_DRIVER], capture_output=True).returncode == 0
_SETTINGS = ("TALLYHEAP_CONF", "TALLYHEAP_STANDIN", "PYTORCH_", "NCCL_GRAPH_REGISTER")


@dataclass
class Machine:
    variables: dict
    seconds_allowed: float | None = 900

    def run(self, *command, **extra):
        """Fails the test unless the command succeeds."""
        build = standin.build_folder()
        environment = {
            key: text for key, text in os.environ.items() if not key.startswith(_SETTINGS)
        }
        environment |= {"PYTHONPATH": build / "python", "XDG_CACHE_HOME": build / "test-cache"}
        environment = {
            key: str(each) for key, each in (environment | self.variables | extra).items()
        }
        finished = subprocess.run(
            list(map(str, command)),
            env=environment,
            capture_output=True,
            text=True,
            timeout=self.seconds_allowed,
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished
