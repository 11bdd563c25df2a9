"""What `tallyheap run` puts first on PYTHONPATH. Any Python may run it, so its syntax is old."""

import os
import sys

if sys.version_info >= (3, 9):
    import _tallyheap_hooks

    _tallyheap_hooks.start()
else:
    sys.stderr.write("tallyheap: " + sys.executable + " runs without it: older than Python 3.9\n")

# Step aside for the sitecustomize that this one hides, if there is one.
_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
sys.path_importer_cache.pop(_here, None)
_this_module = sys.modules.pop("sitecustomize")
# If there is none, `site` takes the ImportError as it would without us: in silence.
import sitecustomize  # noqa: E402, F401
