import tallyheap  # noqa: F401
