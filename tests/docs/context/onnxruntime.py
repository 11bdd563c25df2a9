import os
from pathlib import Path

import numpy

from tallyheap._boot._tallyheap_doctor import _NEGATION

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
Path("model.onnx").write_bytes(_NEGATION)
inputs = {"x": numpy.ones(1000, numpy.int8)}
