"""What the page and the figure share, so that an arm looks the same in both."""

# Okabe and Ito's colours, which colour-blind readers can tell apart, with a grey for their black and no yellow.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#808080"]
DASHES = [(5, 2), (1.5, 1.5), (8, 2, 1.5, 2), (3, 3), (10, 3)]
AXES = {"env_steps": "environment steps", "updates": "updates", "time": "seconds of training", "attempt": "attempt"}
_NAMES = {
    "return_mean": "return",
    "success": "success rate",
    "length": "episode length",
    "length_mean": "episode length",
    "crafter_score": "Crafter's score",
    "approx_kl": "KL divergence of an update",
}
_GROUPS = {"episode": "training {}", "validation": "validation {}", "loss": "{} loss", "graph": "items {}"}


def stroke(index: int) -> tuple[str, tuple[float, ...]]:
    """Only the first is solid, so a line that lies under another shows through its gaps."""
    return COLOURS[index % len(COLOURS)], DASHES[(index - 1) % len(DASHES)] if index else ()


def in_words(metric: str) -> str:
    group, _, name = metric.rpartition("/")
    words = _NAMES.get(name, name.replace("_", " "))
    return _GROUPS.get(group, "{} (" + group.replace("/", ", ") + ")" if group else "{}").replace("{}", words)
