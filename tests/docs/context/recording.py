import numpy as np

import tallyheap

tallyheap.numpy.install()
batches = [np.ones(1000)] * 3
train = np.square
