import numpy as np

import tallyheap

tallyheap.numpy.install()


def suspicious():
    np.ones(1000).sum()
