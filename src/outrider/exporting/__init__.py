"""A policy as a file that runs without Outrider: ONNX, or a program of `torch.export`."""
