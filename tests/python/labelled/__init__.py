"""Recorded PyTorch programs that check their own traces."""
