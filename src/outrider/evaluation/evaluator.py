"""What every method does with its policy: validate it now and then, keep the best, and test the last."""

from dataclasses import replace
from typing import Any

from outrider.collection.episodes import info_metrics
from outrider.config import TrainConfig
from outrider.core.errors import InputError
from outrider.core.protocols import Envs, StatefulPolicy
from outrider.core.spec import Spec
from outrider.envs.make import translator_of
from outrider.envs.spaces import Translator
from outrider.evaluation.episode_limit import USUAL_STEPS
from outrider.evaluation.inheritance import inherited
from outrider.evaluation.scoring import film, score
from outrider.ops.schedules import crossed
from outrider.policies.policy_file import PolicyFile
from outrider.runtime import signals
from outrider.runtime.run import Result, Run
from outrider.viz.video import check_encoder


class Evaluator:
    """Has the run track the policy. Call `after_iteration` in the loop, and return `finish()` after it."""

    def __init__(
        self, config: TrainConfig, run: Run, policy: StatefulPolicy, spec: Spec, translator: Translator
    ) -> None:
        if config.eval.videos:
            check_encoder()  # now, not after hours of training
        self._config = config
        self._run = run
        self._file = PolicyFile(run.method, config, spec, translator, policy)
        self._steps = 0
        self._best: dict[str, Any] = {}
        self._has_cut = False
        run.track(policy=self._file, evaluator=self)

    @classmethod
    def beside(cls, envs: Envs, config: TrainConfig, run: Run, policy: StatefulPolicy) -> "Evaluator":
        """For a policy that is trained on these environments."""
        return cls(config, run, policy, envs.spec, translator_of(envs))

    def after_iteration(self) -> None:
        config = self._config
        run = self._run
        before = self._steps
        self._steps = run.steps
        if not run.is_writer:
            return
        if crossed(config.checkpoint.policy_every, before, run.steps):
            self._file.write(run.folder.policy_at(run.steps))
        if config.env.id and crossed(config.eval.every, before, run.steps):
            with run.timer("validation"):
                self._validate()

    def finish(self) -> Result:
        """Saves the final policy and scores it, by default on the test split, which nothing before has looked at."""
        config = self._config
        file = self._file
        folder = self._run.folder
        self._run.end_training()
        if not self._run.is_writer:
            return {}
        with signals.immediate():
            file.write(folder.policy)
            if not config.env.id:
                return {"env": "", "eval": {}}
            result: Result = {"env": config.env.id, "eval": {}}
            split = config.eval.final
            with self._run.timer("test"):
                result["eval"][split] = score(
                    file.policy, file.spec, config, split, config.eval.episodes, file.translator
                )
            if config.eval.train_episodes:
                result["eval"]["train"] = score(
                    file.policy, file.spec, config, "train", config.eval.train_episodes, file.translator
                )
            if self._best:
                result["best_validation"] = self._best
            if config.eval.videos:
                try:
                    path = folder.videos / f"{split}.mp4"
                    video = film(file.policy, file.spec, config, split, config.eval.videos, path, file.translator)
                    result["video"] = f"videos/{video.name}"
                except InputError as error:  # the score is worth more than the video
                    self._run.say(f"No video: {error}")
        return result

    def inherit(self, parts: dict[str, Any]) -> dict[str, Any]:
        """Those of a parent's parts that a branch starts from."""
        return inherited(parts, self._file)

    def after_branching(self) -> None:
        """A branch's curve begins with the score of what it inherited."""
        self._steps = self._run.steps
        if self._config.env.id and self._run.is_writer:
            with self._run.timer("validation"):
                self._validate()

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps, "best": self._best, "has_cut": self._has_cut}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]
        self._best = state["best"]
        self._has_cut = state["has_cut"]

    def _validate(self) -> None:
        config = self._config
        run = self._run
        file = self._file
        if self._has_cut and config.eval.max_steps == "auto":  # finding an endless episode once is dear enough
            config = replace(config, eval=replace(config.eval, max_steps=USUAL_STEPS))
        summary = score(file.policy, file.spec, config, "validation", config.eval.validation_episodes, file.translator)
        self._has_cut |= summary["episodes_cut"] > 0
        figures = {name: value for name, value in summary.items() if isinstance(value, float)}
        if self._has_cut:
            figures["episodes_cut"] = summary["episodes_cut"]
        figures |= info_metrics(summary.get("info", {}))
        run.show({f"validation/{name}": value for name, value in figures.items()}, now=True)
        if not self._best or summary["return_mean"] >= self._best["return_mean"]:
            self._best = {run.unit: run.steps, "return_mean": summary["return_mean"]}
            file.write(run.folder.best_policy)
