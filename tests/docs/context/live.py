from torch import distributed

import tallyheap

tallyheap.stats()
distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
