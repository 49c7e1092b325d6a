"""Plays Connect Four networks against the tree search of OpenSpiel: `pip install open_spiel`."""

import argparse
from collections import Counter

import pyspiel
from pettingzoo.classic import connect_four_v3

import side_by_side as bench
import zoo

ROLLOUTS, UCT_C = 200, 2.0
RULES = pyspiel.load_game("connect_four")


def outcome(policy: zoo.Policy, seed: int) -> float:
    """Play one game, and return 1 if the policy wins and -1 if it loses. Seeds alternate seats."""
    evaluator = pyspiel.RandomRolloutEvaluator(n_rollouts=1, seed=seed)
    search = pyspiel.MCTSBot(RULES, evaluator, UCT_C, ROLLOUTS, 1000, True, seed, False)  # solves
    game, state, seat = connect_four_v3.env(), RULES.new_initial_state(), seed % 2
    game.reset()
    while not state.is_terminal():
        if state.current_player() == seat:
            column = int(policy.predict(game.last()[0])[0])
        else:
            column = search.step(state)
        state.apply_action(column)
        game.step(column)
    return state.returns()[seat]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="*", default=["ppo-connect-four"])
    parser.add_argument("--games", type=int, default=1000)
    given = parser.parse_args()
    bench.header("Weights", "Won (%)", "Drawn", "Lost")
    for weights in given.weights:
        policy = zoo.load(weights)
        counts = Counter(outcome(policy, seed) for seed in range(given.games))
        bench.row(weights, *(f"{100 * counts[each] / given.games:.1f}" for each in (1, 0, -1)))
