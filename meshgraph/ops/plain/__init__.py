"""Each op in plain PyTorch, for other devices, double backward, ``torch.func`` and export."""
