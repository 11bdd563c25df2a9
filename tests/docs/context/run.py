import numpy as np

batches = [np.ones(1000)] * 3
train = np.square
