import subprocess
import sys

import tallyheap  # noqa: F401

# A worker, which ends when this process closes its input.
WORK = "import tallyheap; tallyheap.set_worker_id(0); print(flush=True); open(0).read()"
worker = subprocess.Popen(
    [sys.executable, "-c", WORK], stdin=subprocess.PIPE, stdout=subprocess.PIPE
)
worker.stdout.readline()
