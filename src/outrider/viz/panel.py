"""The side panel of a video: named facts, then bar charts over the actions."""

from collections.abc import Mapping, Sequence

import numpy as np

from outrider.viz.video import load_pygame

WIDTH = 264
LEAST_HEIGHT = 400
_MARGIN = 10
_LINE = 16
_LABEL = 96
_NUMBER = 56
_FEWEST_BARS = 3
_PAPER = (24, 26, 32)
_INK = (235, 235, 235)
_FAINT = (160, 165, 175)
_BAR = (85, 120, 170)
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
        self, picture: np.ndarray, facts: Mapping[str, str | float], bars: Mapping[str, np.ndarray], chosen: list[int]
    ) -> np.ndarray:
        """The picture with the panel to its right. The bars at the places `chosen` stand out."""
        height = max(len(picture), LEAST_HEIGHT)
        self._surface = self._pygame.Surface((WIDTH, height))
        self._surface.fill(_PAPER)
        top = _MARGIN
        for name, value in facts.items():
            used = self._write(name, _MARGIN, top, WIDTH // 2, _FAINT) + _MARGIN
            self._write(text_of(value), WIDTH - _MARGIN, top, WIDTH - 2 * _MARGIN - used, _INK, from_right=True)
            top += _LINE
        for done, (title, values) in enumerate(bars.items()):
            lines = (height - _MARGIN - top) // _LINE // (len(bars) - done)
            top = self._chart(title, np.ravel(values), chosen, top + _LINE // 2, max(lines - 2, _FEWEST_BARS))
        above = (height - len(picture)) // 2
        picture = np.pad(picture, ((above, height - len(picture) - above), (0, 0), (0, 0)))
        return np.concatenate([picture, self._pygame.surfarray.array3d(self._surface).swapaxes(0, 1)], axis=1)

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
