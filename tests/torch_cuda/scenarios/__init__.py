"""What a user can observe of the allocator.

A scenario yields (label, value) pairs, which must be the same on both allocators. Its assertions
must hold on both too, so that the two cannot agree on nonsense. Addresses, reserved bytes and the
rounding of large blocks are each allocator's own, and are not compared.
"""

from . import books, graphs, history, models, native_pools, pools, settings, sharing, streams  # noqa: F401
from .rig import SCENARIOS

__all__ = ["SCENARIOS"]
