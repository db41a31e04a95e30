"""Skipper and LEAP: planning over imagined checkpoints (Zhao et al. 2024, arXiv 2310.00229)."""
