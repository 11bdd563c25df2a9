import atexit

from torch import distributed

import tallyheap

tallyheap.stats()
distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
# A thread of gloo that frees a tensor while Python shuts down aborts the process.
atexit.register(distributed.destroy_process_group)
