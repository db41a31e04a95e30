"""Meta-World's meta-learning benchmarks (Yu et al. 2019), each with the tasks that it holds out.

A task is one of the package's manipulation problems together with a placing of its objects and its hidden goal. The
package draws 50 placings for every problem when a benchmark is made, which takes a minute for ML45. Here each one is
drawn, by the package's own sampler, when it is first played.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import gymnasium
import numpy as np

from outrider.core import imports, seeds
from outrider.core.errors import InputError, suggest
from outrider.core.protocols import Split
from outrider.core.settings import setting
from outrider.envs.settings import EnvSettings, options_of
from outrider.envs.trials import check_task_names

PREFIX = "MetaWorld/"
EPISODE_STEPS = 500

_placings: dict[tuple[str, int], np.ndarray] = {}
_idle: dict[str, "_Simulator"] = {}
"""A simulator takes 20 MB and 0.2 seconds to make, so copies in one process pass on those they are done with."""


@dataclass(frozen=True)
class Options:
    goals: int = setting(50, "placings of the objects and the goal, for each problem and split", least=1)
    camera: str = setting("", "the camera of videos, such as corner2 or topview; empty for the free one")


def is_benchmark(env_id: str) -> bool:
    """Also true of a misspelt one, which `make` answers with the nearest name."""
    return env_id.startswith(PREFIX)


def benchmark_ids() -> list[str]:
    return [PREFIX + name for name in _benchmarks()]


def make(settings: EnvSettings, render: bool = False, split: Split = "train") -> gymnasium.Env:
    """Validation has the training problems with new placings, so that choosing by it reveals nothing of the test's."""
    benchmarks = _benchmarks()
    name = settings.id.removeprefix(PREFIX)
    if name not in benchmarks:
        hint = suggest(settings.id, benchmark_ids()) or f"There are {PREFIX}ML10, ML45 and ML1-reach-v3 with its like."
        raise InputError(f"There is no environment {settings.id!r}. {hint}")
    problems = benchmarks[name]
    check_task_names(settings, sorted({*problems["train"], *problems["test"]}))
    options = options_of(Options(), settings.kwargs, settings.id)
    steps = settings.max_episode_steps or EPISODE_STEPS
    env = MetaWorld(problems["test" if split == "test" else "train"], split, options, steps, render)
    return gymnasium.wrappers.TimeLimit(env, steps)


class MetaWorld(gymnasium.Env):
    """One split of a benchmark. The task stays until `draw_task` is called again, and decides how an episode starts."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 80}  # type: ignore[misc]

    def __init__(self, problems: list[str], split: Split, options: Options, steps: int, render: bool) -> None:
        self.render_mode = "rgb_array" if render else None
        self._problems = problems
        self._split = split
        self._options = options
        self._steps = steps
        self._task: tuple[str, int] | None = None
        self._simulator = self._borrow(problems[0])
        self.observation_space = self._simulator.env.observation_space
        self.action_space = self._simulator.env.action_space

    def draw_task(self, rng: np.random.Generator) -> str:
        problem = self._problems[rng.integers(len(self._problems))]
        goal = int(rng.integers(self._options.goals))
        self._task = problem, seeds.derive(goal, "meta-world", problem, self._split)
        return problem

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self._task is None:
            self.draw_task(self.np_random)
        assert self._task is not None
        problem, placing_seed = self._task
        if problem != self._simulator.problem:
            self._give_back()
            self._simulator = self._borrow(problem)
        return self._simulator.start(placing_seed, self._steps)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return self._simulator.env.step(action)

    def render(self) -> Any:
        frame = self._simulator.env.render()
        is_upside_down = self._options.camera.startswith("corner")  # as the package mounts those cameras
        return np.rot90(frame, 2) if is_upside_down else frame

    def close(self) -> None:
        self._simulator.env.close()

    def _borrow(self, problem: str) -> "_Simulator":
        if self.render_mode:
            return _Simulator(problem, render_mode=self.render_mode, camera_name=self._options.camera or None)
        return _idle.pop(problem, None) or _Simulator(problem)

    def _give_back(self) -> None:
        if self.render_mode or _idle.setdefault(self._simulator.problem, self._simulator) is not self._simulator:
            self._simulator.env.close()


class _Simulator:
    """The package's environment for one problem. It offers no public way to draw a single placing."""

    def __init__(self, problem: str, **rendering: Any) -> None:
        self.problem = problem
        self.env = _package().ALL_V3_ENVIRONMENTS[problem](**rendering)
        self.env.seeded_rand_vec = True
        self.env._set_task_called = True
        self._body_positions = self.env.model.body_pos.copy()
        self._site_positions = self.env.model.site_pos.copy()

    def start(self, placing_seed: int, steps: int) -> tuple[Any, dict[str, Any]]:
        env = self.env
        env.max_path_length = steps
        key = self.problem, placing_seed
        if key not in _placings:
            env._freeze_rand_vec = False
            env.seed(placing_seed)
            self._reset()
            _placings[key] = env._last_rand_vec.copy()
        env._freeze_rand_vec = True
        env._last_rand_vec = _placings[key].copy()
        return self._reset()

    def _reset(self) -> tuple[Any, dict[str, Any]]:
        """A reset moves parts of the model, some from where the last one left them. A resume could not repeat that."""
        self.env.model.body_pos[:] = self._body_positions
        self.env.model.site_pos[:] = self._site_positions
        return self.env.reset()


def _package() -> ModuleType:
    return imports.require("metaworld", "metaworld")


def _benchmarks() -> dict[str, dict[str, list[str]]]:
    """The problems of each benchmark, under `train` and `test`."""
    tables = _package().env_dict
    benchmarks = {f"ML1-{problem}": {"train": [problem], "test": [problem]} for problem in tables.ALL_V3_ENVIRONMENTS}
    for name, table in (("ML10", tables.ML10_V3), ("ML45", tables.ML45_V3)):
        benchmarks[name] = {side: list(table[side]) for side in ("train", "test")}
    return benchmarks
