"""Pictures of a policy at play, beside what it does and has in mind."""

from collections.abc import Iterator

import numpy as np

from outrider.collection.collector import Collector
from outrider.collection.episodes import task_of
from outrider.config import EvalSettings
from outrider.core.errors import InputError
from outrider.core.spec import ActionSpec
from outrider.core.step import Arrays
from outrider.envs.make import action_names
from outrider.evaluation.episode_limit import USUAL_STEPS
from outrider.policies.explaining import Explainer
from outrider.viz.mind import Mind
from outrider.viz.panel import Panel, text_of
from outrider.viz.video import enlarged


def frames(collector: Collector, episodes: int, settings: EvalSettings) -> Iterator[np.ndarray]:
    """Each shows a state and the decision taken in it. The collector has one slot."""
    explainer = Explainer(collector.policy)
    spec = collector.envs.spec.action
    names = action_names(collector.envs)
    panel = Panel(names) if settings.panel else None

    def frame(picture: np.ndarray, facts: dict[str, str | float], mind: Mind, chosen: list[int]) -> np.ndarray:
        picture = enlarged(picture)
        if panel is None:
            return picture
        return panel.beside(mind.draw(picture) if mind.draw else picture, facts, mind, chosen)

    for episode in range(1, episodes + 1):
        score = 0.0
        for step in range(USUAL_STEPS if settings.max_steps == "auto" else settings.max_steps):
            picture = _picture(collector)
            carry = collector.carry
            with explainer.listening():
                before, decision, after, ended = collector.move()
            mind = explainer.explain(carry, before, decision._replace(carry=collector.carry)) if panel else Mind()
            facts = {"episode": episode, **_place(after.facts), "step": step, "return": score}
            chosen = _choices(spec, decision.action[0])
            action = ", ".join([names[place] for place in chosen] or map(text_of, decision.action[0]))
            yield frame(picture, facts | {"action": action}, mind, chosen)
            score += float(after.facts.get("raw_reward", after.reward)[0])
            if ended:
                for final in after.facts.get("final_frame", []):
                    yield frame(final, facts | {"step": step + 1, "return": score}, Mind(), [])
                break
        else:
            collector.restart()


def _place(facts: Arrays) -> dict[str, str | float]:
    """Within a family of tasks and within a trial."""
    place: dict[str, str | float] = {}
    if (task := task_of(facts, 0)) is not None:
        place["task"] = task
    if "attempt" in facts:
        place["attempt"] = facts["attempt"][0] + 1
    return place


def _choices(spec: ActionSpec, action: np.ndarray) -> list[int]:
    return (spec.split(np.array([action]))[0][0] + spec.offsets).tolist() if spec.sizes else []


def _picture(collector: Collector) -> np.ndarray:
    """What the environment renders, or failing that the newest frame of an image that it shows the agent."""
    if (frame := collector.envs.render()) is not None:
        return frame
    for key, entry in collector.envs.spec.obs.items():
        if entry.kind == "image":
            image = collector.step.obs[key][0]
            return image[..., -3:] if entry.shape[2] == 3 * entry.frames else image[..., -1:].repeat(3, axis=-1)
    raise InputError("The environment draws no picture. It must take render_mode='rgb_array' to be filmed.")
