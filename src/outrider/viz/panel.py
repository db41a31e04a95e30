"""The side panel of a video: named facts, a belief, a memory's attention, and bar charts over the actions."""

from collections.abc import Mapping, Sequence

import numpy as np

from outrider.viz.mind import Mind
from outrider.viz.video import load_pygame

WIDTH = 264
LEAST_HEIGHT = 400
_MARGIN = 10
_LINE = 16
_LABEL = 96
_NUMBER = 56
_FEWEST_BARS = 3
_STRIP = 48
_PAPER = (24, 26, 32)
_INK = (235, 235, 235)
_FAINT = (160, 165, 175)
_BAR = (85, 120, 170)
_UNREAD = (40, 48, 66)
_CHOSEN = (250, 190, 60)


class Panel:
    """`names` label the bars. Its size depends on the picture alone, so all frames of a video agree."""

    def __init__(self, names: Sequence[str]) -> None:
        self._pygame = load_pygame()
        self._names = names
        self._pygame.font.init()
        self._font = self._pygame.font.Font(None, 19)
        self._ranges: dict[str, tuple[float, float]] = {}

    def beside(
        self, picture: np.ndarray, facts: Mapping[str, str | float], mind: Mind, chosen: list[int]
    ) -> np.ndarray:
        """The picture with the panel to its right. The bars at the places `chosen` stand out."""
        height = max(len(picture), LEAST_HEIGHT)
        self._surface = self._pygame.Surface((WIDTH, height))
        self._surface.fill(_PAPER)
        top = _MARGIN
        for name, value in {**facts, **mind.facts}.items():
            used = self._write(name, _MARGIN, top, WIDTH // 2, _FAINT) + _MARGIN
            self._write(text_of(value), WIDTH - _MARGIN, top, WIDTH - 2 * _MARGIN - used, _INK, from_right=True)
            top += _LINE
        if mind.belief is not None:
            top = self._belief(mind.belief[0], mind.belief[1], top + _LINE // 2)
        if mind.attention is not None:
            top = self._attention(mind.attention, top + _LINE // 2)
        bars = mind.bars
        for done, (title, values) in enumerate(bars.items()):
            lines = (height - _MARGIN - top) // _LINE // (len(bars) - done)
            top = self._chart(title, np.ravel(values), chosen, top + _LINE // 2, max(lines - 2, _FEWEST_BARS))
        above = (height - len(picture)) // 2
        picture = np.pad(picture, ((above, height - len(picture) - above), (0, 0), (0, 0)))
        return np.concatenate([picture, self._pygame.surfarray.array3d(self._surface).swapaxes(0, 1)], axis=1)

    def _belief(self, means: np.ndarray, deviations: np.ndarray, top: int) -> int:
        """A mark for each dimension's mean, on a bar of one deviation each way."""
        _, reach = self._ranges.get("belief", (0, 1e-6))
        _, reach = self._ranges["belief"] = 0, max(reach, float((np.abs(means) + deviations).max()))
        self._write(f"belief, from -{text_of(reach)} to {text_of(reach)}", _MARGIN, top, WIDTH - 2 * _MARGIN, _INK)
        middle = top + _LINE + _STRIP / 2
        scale = _STRIP / 2 / reach
        pitch = (WIDTH - 2 * _MARGIN) / len(means)
        self._surface.fill(_FAINT, (_MARGIN, middle, WIDTH - 2 * _MARGIN, 1))
        for place, (mean, deviation) in enumerate(zip(scale * means, scale * deviations, strict=True)):
            left, width = _MARGIN + (place + 0.2) * pitch, max(0.6 * pitch, 1)
            self._surface.fill(_BAR, (left, int(middle - mean - deviation), width, int(2 * deviation) + 1))
            self._surface.fill(_CHOSEN, (left, int(middle - mean) - 1, width, 2))
        return top + _LINE + _STRIP

    def _attention(self, weights: np.ndarray, top: int) -> int:
        """A row for each head, in which the step that it reads most is the brightest."""
        width = WIDTH - 2 * _MARGIN
        self._write("steps read, by head", _MARGIN, top, width, _INK)
        sizes = np.abs(weights).reshape(-1, weights.shape[-1])
        heads, steps = sizes.shape
        columns = np.maximum.reduceat(sizes, np.arange(width) * steps // width, axis=1)  # no single step is lost
        shares = columns / np.maximum(sizes.max(1, keepdims=True), 1e-12)
        rows = shares[np.arange(_STRIP) * heads // _STRIP].T[..., None]
        pixels = (rows * _CHOSEN + (1 - rows) * _UNREAD).astype(np.uint8)
        self._surface.blit(self._pygame.surfarray.make_surface(pixels), (_MARGIN, top + _LINE))
        below = top + _LINE + _STRIP + 2
        self._write("step 0", _MARGIN, below, width, _FAINT)
        self._write("now", WIDTH - _MARGIN, below, width, _FAINT, from_right=True)
        return below + _LINE

    def _chart(self, title: str, values: np.ndarray, chosen: list[int], top: int, room: int) -> int:
        """Of more bars than there is `room` for, the chosen and the largest. One that is not finite is left out."""
        places = np.flatnonzero(np.isfinite(values))
        kept = sorted(sorted(places.tolist(), key=lambda place: (place not in chosen, -values[place]))[:room])
        share = f" ({len(kept)} of {len(places)})" * (len(kept) < len(places))
        self._write(title + share, _MARGIN, top, WIDTH - 2 * _MARGIN, _INK)
        low, high = self._ranges.get(title, (0, 0))  # the widest so far, so that frames can be compared
        low, high = self._ranges[title] = values[places].min(initial=low), values[places].max(initial=high)
        scale = (WIDTH - _LABEL - _NUMBER - _MARGIN) / max(float(high - low), 1e-12)
        for place in kept:
            top += _LINE
            value = float(values[place])
            colour = _CHOSEN if place in chosen else _FAINT
            name = self._names[place] if place < len(self._names) else str(place)
            self._write(name, _MARGIN, top, _LABEL - _MARGIN - 4, colour)
            bar = _LABEL + int((min(value, 0) - low) * scale), top + 1, max(int(abs(value) * scale), 1), _LINE - 5
            self._surface.fill(_CHOSEN if place in chosen else _BAR, bar)
            self._write(text_of(value), WIDTH - _MARGIN, top, _NUMBER, colour, from_right=True)
        return top + _LINE

    def _write(self, text: str, x: int, y: int, room: int, colour: tuple, from_right: bool = False) -> int:
        """One line, shortened to fit. Returns its width."""
        text = "".join(letter if letter.isprintable() else " " for letter in text[:100])
        while len(text) > 1 and self._font.size(text)[0] > room:
            text = text[:-2] + "…"
        line = self._font.render(text, True, colour)
        self._surface.blit(line, (x - line.get_width() * from_right, y))
        return line.get_width()


def text_of(value: str | float) -> str:
    if isinstance(value, str):
        return value
    number = float(value)
    return f"{number:,.0f}" if number.is_integer() or abs(number) >= 100 else f"{number:.{2 + (abs(number) < 10)}f}"
