"""What the page and the figure share, so that an arm looks the same in both."""

# Okabe and Ito's colours, which colour-blind readers can tell apart, with a grey for their black and no yellow.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#808080"]
DASHES = [(), (4, 2), (1, 1.5), (6, 2, 1, 2)]
AXES = {"env_steps": "environment steps", "updates": "updates", "time": "seconds of training", "attempt": "attempt"}


def stroke(index: int) -> tuple[str, tuple[float, ...]]:
    """When the colours run out they return, dashed."""
    return COLOURS[index % len(COLOURS)], DASHES[index // len(COLOURS) % len(DASHES)]
