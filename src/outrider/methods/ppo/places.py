"""How much of its world a run has seen, which tells explorers apart long before any of them scores."""

from typing import Any

import numpy as np

from outrider.collection.rollout import Rollout
from outrider.core import ranks
from outrider.core.errors import InputError
from outrider.methods.ppo.visits import POSITION


class VisitedPlaces:
    """The distinct values of the info's `place` in training, or without one of its `position`."""

    def __init__(self) -> None:
        self._places: set[tuple[float, ...]] = set()

    def add(self, rollout: Rollout) -> None:
        """Every rank takes in the others' too."""
        reports = rollout.reports
        key = "place" if "place" in reports[0] else POSITION
        if not all(key in report for report in reports):
            raise InputError("count_places needs a number or an array in info['place'] or ['position'] at every step.")
        places = np.concatenate([report[key].reshape(len(report[key]), -1) for report in reports])
        new = set(map(tuple, places.tolist())) - self._places
        self._places.update(tuple(place) for found in ranks.exchange(sorted(new)) for place in found)

    @property
    def count(self) -> int:
        return len(self._places)

    def state_dict(self) -> dict[str, Any]:
        return {"places": np.array(sorted(self._places), np.float64)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._places = set(map(tuple, state["places"].tolist()))
