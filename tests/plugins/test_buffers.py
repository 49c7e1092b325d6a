import numpy as np
import torch

import zoo


def filled(capacity, *batches):
    buffer = zoo.lookup("buffer", "rollout")(capacity, np.random.default_rng(0))
    for batch in batches:
        buffer.add({"x": torch.tensor(batch), "twice": 2 * torch.tensor(batch)})
    return buffer


def test_the_rollout_buffer_keeps_the_latest_rows():
    assert filled(4, [1, 2, 3], [4, 5, 6]).sample(4)["x"].tolist() == [3, 4, 5, 6]


def test_it_deals_each_whole_row_once_before_any_again():
    buffer = filled(6, range(6))
    for _ in range(3):
        batches = [buffer.sample(2) for _ in range(3)]
        assert sorted(x for batch in batches for x in batch["x"].tolist()) == list(range(6))
        assert all((batch["twice"] == 2 * batch["x"]).all() for batch in batches)
