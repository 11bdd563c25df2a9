"""Programs that are right by PyTorch's stream rule. See docs/generated-programs.md."""
