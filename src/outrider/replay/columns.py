"""A ring of rows that stand alone, for a replay whose rows are not consecutive steps, such as relabelled ones."""

from typing import Any

import numpy as np

from outrider.core.step import Arrays, select


class ColumnRing:
    """The newest `rows` rows of named scalar columns. The samplers draw from it as they do from a `Store`."""

    def __init__(self, dtypes: dict[str, str], rows: int) -> None:
        self.rows = rows
        self.columns = {name: np.zeros(rows, dtype) for name, dtype in dtypes.items()}
        self.added = 0
        """Rows, ever."""

    @property
    def size(self) -> int:
        return min(self.added, self.rows)

    def index(self, rank: np.ndarray) -> np.ndarray:
        """The index of each row, counted from the oldest, 0, to the newest, `size - 1`."""
        return (rank + self.added - self.size) % self.rows

    def add(self, new: Arrays) -> int:
        """Returns how many rows were taken: of more than the ring holds, the first."""
        count = min(len(next(iter(new.values()))), self.rows)
        index = (self.added + np.arange(count)) % self.rows
        for name, column in self.columns.items():
            column[index] = new[name][:count]
        self.added += count
        return count

    def foresee(self, factor: float) -> tuple[float, float]:
        more = (min(self.added * factor, self.rows) - self.size) * sum(one.itemsize for one in self.columns.values())
        return more, 2 * more  # each of two checkpoints holds it whole

    def state_dict(self) -> dict[str, Any]:
        return {"added": self.added, "columns": select(self.columns, slice(self.size))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        for name, column in self.columns.items():
            column[: self.size] = state["columns"][name]
