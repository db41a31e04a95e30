"""RandDistShift (Zhao et al. 2024, arXiv 2310.00229): cross a field of lava that differs from task to task."""
