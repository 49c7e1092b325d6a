"""What a callback sees of its run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from zoo.envs.independence import for_playing
from zoo.errors import ZooError
from zoo.policies.evaluation import Options, score_policy
from zoo.policies.loading import record_env
from zoo.policies.opponents import opponent_label
from zoo.process_state import preserved
from zoo.protocols.policy import Policy
from zoo.settings.model import validate
from zoo.settings.sections import env_section
from zoo.storage.files import StrPath, user_path
from zoo.training import eval_env
from zoo.training.run import Run


class LiveRun:
    """The second argument of a callback. It serves only within that call."""

    def __init__(self, run: Run, folder: Path) -> None:
        self._run, self.folder = run, folder

    @property
    def steps(self) -> int:
        return self._run.steps

    @property
    def progress(self) -> float:
        """The fraction of the step budget that is used."""
        return min(self.steps / self._run.settings.steps, 1)

    @property
    def state(self) -> dict[str, Any]:
        """A dict for the callback's own numbers, text and arrays, which checkpoints keep."""
        return self._run.callback_state

    @property
    def policy(self) -> Policy:
        """A copy of the policy as it is now, like one from `zoo.load`."""
        with preserved():
            policy = self._run.playable_weights().build()
        if self._run.env_config:
            record_env(policy, self._run.env_config)
        return policy

    def save(self, path: StrPath) -> Path:
        """Write the present weights as a file for `zoo.load`."""
        self._run.playable_weights().write(user_path(path))
        return user_path(path)

    def evaluate(
        self,
        episodes: int | str | None = None,
        *,
        seed: int = 0,
        deterministic: bool | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Score the present policy on the run's evaluation env, as `zoo.evaluate` would.

        `settings` such as `{"env.level": 3}` change that env for this call.
        """
        run, policy, overrides = self._run, self.policy, env_section(settings)
        given = {"episodes": episodes or run.settings.eval_episodes, "seed": seed}
        options = validate(Options, given | {"max_steps": None})
        if not (run.eval_config and (env := run.eval_description)):
            raise ZooError("This run has no env to evaluate on. Name one.")
        mode = policy.deterministic if deterministic is None else deterministic
        with preserved(), run.keeping_rng():
            if overrides:
                config = run.eval_config.updated(overrides).with_typed(overrides)
                env = replace(eval_env.describe_like(config, env), max_copies=env.max_copies)
                score = score_policy(policy, for_playing(env, options.episodes), options, mode)
            else:
                with run.evaluating():
                    score = score_policy(policy, env, options, mode, run.selection.workers)
        own = eval_env.summary(eval_env.folded(dict(run.settings) | _of_eval_env(overrides))[0])
        return {"env": env.name, "eval_env": own, "opponent": opponent_label(env), **score}

    def get_attr(self, name: str) -> list[Any]:
        """Return a copy of this attribute from each training env."""
        with preserved():
            return self._run.env_changes().read(name)

    def set_attr(self, name: str, value: Any) -> None:
        """Set an attribute that each training env has, now and again on resuming."""
        with preserved():
            self._run.env_changes().make(name, (value,), None)

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of each training env, now and again on resuming. Return its results."""
        with preserved():
            return self._run.env_changes().make(name, arguments, keywords)


def _of_eval_env(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{eval_env.KEY}.{key}": value for key, value in settings.items()}
