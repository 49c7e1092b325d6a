"""An env that declares float32 and returns finer values is refused if the cast merges them."""

import numpy as np
import pytest
from gymnasium import spaces

import habits
import zoo
from runs import mean, quick
from zoo.envs.checks.contract import ContractError, converter, refusing_merged_readings


def convert_all(values, shape=(1,)):
    with refusing_merged_readings(True):
        convert = converter(spaces.Box(-np.inf, np.inf, shape, np.float32))
    return [convert(np.full(shape, value)) for value in values * 50]


@pytest.mark.parametrize("shape", [(), (1,), (4, 30)])
@pytest.mark.parametrize(
    "values", [[1.7e9 - 1, 1.7e9 + 1], [1e6, 1e6 + 0.01], [1_700_000_000, 1_700_000_002]]
)
def test_readings_that_float32_merges_are_refused(values, shape):
    with pytest.raises(ContractError, match=r"cannot tell apart.*dtype=np.float64"):
        convert_all(values, shape)


@pytest.mark.parametrize("values", [[1.7e9 + 1] * 2, [100_000.37, 100_020.11], [1, 1 + 1e-12]])
def test_constants_and_ordinary_rounding_pass(values):
    assert convert_all(values)[1] == np.float32(values[1])


def test_training_is_refused_and_weights_that_exist_still_play():
    class Clock(habits.Walk):
        def observation(self):
            return np.array([1.7e9 + self.place])

    run = quick("a2c", habits.Walk, 16)["run"]
    assert mean(zoo.evaluate(Clock, run, episodes=400)) == 4
    with pytest.raises(zoo.ZooError, match=r"dtype=np\.float64"):
        quick("a2c", Clock, 1000)
