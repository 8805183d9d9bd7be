"""Looks into a PyTorch model: its inputs, layers, head and weights."""
