"""`play` shows a policy or a person playing, in a window or in a recording."""

import logging
import secrets
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from zoo.envs.config import EnvLike
from zoo.errors import ZooError
from zoo.global_rng import seeded_globals
from zoo.notebook import in_notebook, show_recording
from zoo.plugins.imports import Imports, takes_imports
from zoo.policies.evaluation import bounded, count_at_limit, drawing_from, head_name, summaries
from zoo.policies.importing import Importer
from zoo.policies.kept import kept_weights
from zoo.policies.loading import policy_and_env
from zoo.policies.locating import WeightsLike, env_and_weights, label
from zoo.policies.opponents import opponent_label
from zoo.policies.roles import Roles
from zoo.policies.threads import one_thread
from zoo.policies.weights import Weights
from zoo.protocols.policy import ENDLESS_LIMIT, Policy
from zoo.settings.model import Count, Seed, Settings, validate
from zoo.settings.sections import env_section
from zoo.show.by_hand import env_for_human
from zoo.show.game import Game
from zoo.show.panel import Panel
from zoo.show.recording import check_name, recording
from zoo.show.window import Window, has_display
from zoo.storage.files import StrPath, next_free, user_path

log = logging.getLogger("zoo")


class Options(Settings):
    episodes: Count | None = Field(ge=1)
    fps: float | None = Field(ge=0.1, le=10_000)
    seed: Seed | None
    max_steps: Count | None = Field(ge=1)


@takes_imports
def play(
    env: EnvLike | None = None,
    weights: WeightsLike = None,
    *,
    opponent: WeightsLike = None,
    head: str | None = None,
    human: bool = False,
    progress: bool = False,
    record: StrPath | None = None,
    episodes: int | str | None = None,
    fps: float | None = None,
    seed: int | None = None,
    deterministic: bool | None = None,
    max_steps: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
    imports: Imports = (),
    trust_pickle: bool = False,
    **importer_options: StrPath | None,
) -> dict[str, Any]:
    """Show a policy in a window or record it, and return what `zoo play --json` prints.

    A window plays until it is closed and a recording holds one episode, unless `episodes` says
    otherwise. With no display, the game is recorded to a new GIF in runs/. A notebook gets a
    video under its cell in place of a window. With `progress`, each policy that the run has kept
    plays in turn, from the same start. `env` may be the run's folder.
    """
    flags = {"episodes": episodes, "fps": fps, "seed": seed, "max_steps": max_steps}
    options = validate(Options, flags)
    seed = secrets.randbelow(10**6) if options.seed is None else options.seed
    path = None if record is None else user_path(record)
    if path:
        check_name(path)
    importer = Importer(trust_pickle, importer_options)
    env_settings = env_section(settings) | importer.opponent_setting(opponent)
    env, weights = env_and_weights(env, weights)
    kept = _kept(weights, human, head) if progress else {}
    if human:
        policy, description = None, env_for_human(env, weights, head, env_settings)
    else:
        policy, description = policy_and_env(weights, env, env_settings, importer, head)
    head = head_name(policy) if policy else None
    windowed = human or (path is None and not in_notebook() and has_display())
    unlimited, limit = description, None
    if not windowed or options.max_steps:
        fallback = policy._episode_limit if policy else ENDLESS_LIMIT
        description, limit = bounded(description, options.max_steps, fallback)
    player, mode = "you", None
    if policy:
        mode = policy.deterministic if deterministic is None else deterministic
        player = f"{label(weights)}, {'deterministic' if mode else head or 'stochastic'}"
    has_opponent = description.two_player or description.wrapping.opponent is not None
    if description.game and len(description.game.roles) > 1 and not isinstance(policy, Roles):
        has_opponent = True
    opponent_name = opponent_label(description, opponent) if has_opponent else None

    with seeded_globals(seed), ExitStack() as stack, one_thread():
        if policy:
            stack.enter_context(drawing_from(np.random.default_rng(seed), policy))
        game = stack.enter_context(closing(Game(description, policy, bool(mode), seed)))
        panel, frame_rate = Panel(game, player, opponent_name), options.fps or game.fps
        count, each = options.episodes, options.episodes or 1
        if kept and policy:
            count = len(kept) * each
            game.next_seed = partial(_next_kept, panel, policy, kept, each, seed, deterministic)
            game.begin(game.next_seed())
        if in_notebook() and not (windowed or path):
            path = next_free(description.name, ".mp4")  # a GIF of a 3-D scene is far larger
        elif not (windowed or path):
            path = next_free(description.name, ".gif")
            log.warning("There is no display, so the game is being recorded.")
        add_frame = stack.enter_context(recording(path, frame_rate)) if path else None

        def record_frame() -> None:
            if add_frame:
                panel.record(add_frame, frame_rate)

        with suppress(KeyboardInterrupt):  # Ctrl-C ends the game, and keeps the recording
            record_frame()
            if windowed:
                Window(panel, frame_rate, count, record_frame).show()
            while not windowed and len(game.finished) < (count or 1):
                game.advance()
                record_frame()

    if path and in_notebook():
        show_recording(path)
    rows = np.reshape(game.finished, (-1, len(game.metrics)))
    return {
        "env": description.name,
        "opponent": opponent_name,
        "episodes": len(game.finished),
        "deterministic": mode,
        "head": head,
        "seed": seed,
        "recording": path and str(path),
        "max_steps": limit,
        "cut": 0 if description is unlimited else count_at_limit(rows, limit),
        "metrics": summaries(game.metrics, rows),
        "progress": [
            {"steps": steps, "return": float(played[:, 0].mean())}
            for number, steps in enumerate(kept)
            if len(played := rows[number * each : (number + 1) * each])
        ],
    }


def _kept(weights: WeightsLike, human: bool, head: str | None) -> dict[int, Path]:
    if human or head:
        raise ZooError("--progress shows a run's own policies. Drop --human and --head.")
    if not isinstance(weights, str | PathLike):
        raise ZooError("--progress needs a run folder, as in `zoo play RUN --progress`.")
    return kept_weights(weights)


def _next_kept(
    panel: Panel,
    policy: Policy,
    kept: Mapping[int, Path],
    each: int,
    seed: int,
    deterministic: bool | None,
) -> int:
    """Load the weights that play the next episode, and return its seed."""
    number, episode = divmod(len(panel.game.finished), each)
    steps, path = list(kept.items())[number]
    weights = Weights.read(path)
    role = None if isinstance(policy, Roles) else panel.game.role
    policy.load_state_dict((weights.of_role(role) if role else weights).state)
    panel.game.deterministic = weights.deterministic if deterministic is None else deterministic
    panel.player = f"{weights.agent} after {steps:,} steps"
    return seed + episode
