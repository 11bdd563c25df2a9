pytest_plugins = ["pytest_tallyheap"]
