"""Treating denormal numbers as zero. Adam's moments of dead units decay into them, and a CPU is then far slower."""

import torch


class FlushingDenormals:
    """Lasts until it is closed, which leaves the thread as it was found."""

    def __init__(self) -> None:
        self._was_flushing = bool(torch.tensor(2e-38) / 4 == 0)
        torch.set_flush_denormal(True)

    def close(self) -> None:
        torch.set_flush_denormal(self._was_flushing)
