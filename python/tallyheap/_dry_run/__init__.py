"""What runs inside the program under `tallyheap dry-run`."""
