"""Programs that are right by PyTorch's stream rule. See docs/testing.md."""
