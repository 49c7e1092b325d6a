"""Trains one of the JAX libraries for a moment at each line of input, and prints its steps/s.

It runs in `.venv/peers`, which has no zoo. Its one argument is the case, as JSON.
"""

import json
import sys
from collections.abc import Callable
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


if __name__ == "__main__":
    case = json.loads(sys.argv[1])
    train = {"rejax": rejax_ppo, "SBX": sbx_agent}[case.pop("library")](**case)
    train()  # which compiles
    for _ in sys.stdin:
        started = perf_counter()
        train()
        print(case["steps"] / (perf_counter() - started), flush=True)
