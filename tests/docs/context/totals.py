import atexit
import subprocess
import sys

from torch import distributed

import tallyheap

# A worker, which ends when this process closes its input.
WORK = "import tallyheap; tallyheap.set_worker_id(0); print(flush=True); open(0).read()"
worker = subprocess.Popen(
    [sys.executable, "-c", WORK], stdin=subprocess.PIPE, stdout=subprocess.PIPE
)
worker.stdout.readline()

tallyheap.stats()
distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
# A thread of gloo that frees a tensor while Python shuts down aborts the process.
atexit.register(distributed.destroy_process_group)
