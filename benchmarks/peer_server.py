"""Trains a peer for a moment at each line of input, and prints its steps/s.

It runs in `.venv/peers`, which has no zoo. Its one argument is the case, as JSON. It prints
a line when it has compiled.
"""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter


def rejax_ppo(steps: int, **settings: int) -> Callable[[], object]:
    import jax
    import rejax

    algorithm = rejax.PPO.create(
        env="CartPole-v1",
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        normalize_observations=True,
        normalize_rewards=True,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
        **settings,
    ).replace(eval_callback=lambda *arguments: 0)
    train, key = jax.jit(algorithm.train), jax.random.PRNGKey(0)
    return lambda: jax.block_until_ready(train(key))


def sbx_agent(agent: str, steps: int) -> Callable[[], object]:
    import sbx

    layers = {"net_arch": [256, 256]}
    model = getattr(sbx, agent)(
        "MlpPolicy", "HalfCheetah-v5", batch_size=256, learning_starts=300, policy_kwargs=layers
    )
    return lambda: model.learn(steps, reset_num_timesteps=False)


def rltools_agent(agent: str, steps: int, **settings: float) -> Callable[[], object]:
    import rltools

    folder = Path(__file__).resolve().with_name("rltools_pendulum")
    pendulum = {"path": str(folder), "observation_dim": 3, "action_dim": 1}
    module = getattr(rltools, agent)(
        pendulum,
        interface_name="zoo_benchmark",
        enable_evaluation=False,
        force_blas=True,
        STEP_LIMIT=10**9,
        **settings,
    )
    state = module.State(0)
    rollout = settings.get("N_ENVIRONMENTS", 1) * settings.get("ON_POLICY_RUNNER_STEPS_PER_ENV", 1)

    def train() -> None:
        for _ in range(steps // rollout):
            state.step()

    return train


if __name__ == "__main__":
    # RLtools prints from C++, so the answers need a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.stdout = sys.stderr
    case = json.loads(sys.argv[1])
    libraries = {"rejax": rejax_ppo, "SBX": sbx_agent, "RLtools": rltools_agent}
    train = libraries[case.pop("library")](**case)
    train()  # which compiles
    print("ready", file=answers, flush=True)
    for _ in sys.stdin:
        started = perf_counter()
        train()
        print(case["steps"] / (perf_counter() - started), file=answers, flush=True)
