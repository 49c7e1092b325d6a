import pytest
import torch

import zoo
from zoo_snake.network import Focus


def test_a_wall_looks_like_a_body_that_stays_and_the_food_keeps_its_side():
    views = torch.zeros(3, 16)
    views[0, [1, -6]] = -1  # straight ahead, and how far to the right the food is
    views[1, [1, -6]] = 1
    inputs = Focus(3)(views)
    assert inputs[:, 1].tolist() == pytest.approx([3 * 0.88, 3 * 0.88, 3 * -0.12])
    assert inputs[:, -6].tolist() == [-3, 3, 0]


@pytest.mark.parametrize(
    "settings", [{"observation": "board"}, {"frame_stack": 2}, {"radius": 2, "actions": "absolute"}]
)
def test_snakes_preset_takes_any_observation(settings):
    config = zoo.train("a2c", "snake", settings={"env": settings, "run.envs": 2}, dry_run=True)
    assert config["agent"]["network"] == "snake"
