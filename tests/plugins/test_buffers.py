import numpy as np
import pytest
import torch

import zoo


def filled(capacity, *batches):
    buffer = zoo.lookup("buffer", "rollout")(capacity, np.random.default_rng(0))
    for batch in batches:
        buffer.add({"x": torch.tensor(batch), "twice": 2 * torch.tensor(batch)})
    return buffer


def test_the_rollout_buffer_keeps_the_latest_rows():
    assert filled(4, [1, 2, 3], [4, 5, 6]).sample(4)["x"].tolist() == [3, 4, 5, 6]


def test_the_rollout_buffer_samples_whole_rows_without_replacement():
    buffer = filled(6, range(6))
    for _ in range(3):
        batches = [buffer.sample(2) for _ in range(3)]
        assert sorted(x for batch in batches for x in batch["x"].tolist()) == list(range(6))
        assert all((batch["twice"] == 2 * batch["x"]).all() for batch in batches)


def numbered(kind, capacity, count):
    buffer = zoo.lookup("buffer", kind)(capacity, np.random.default_rng(0))
    buffer.add({"number": torch.arange(count)})
    return buffer


def frequencies(buffer, count):
    drawn = torch.cat([buffer.sample(len(buffer))["number"] for _ in range(1000)])
    return (drawn.bincount(minlength=count) / len(drawn)).tolist()


def test_replay_drops_its_oldest_rows_and_draws_the_rest_evenly():
    buffer = numbered("replay", 4, 3)
    buffer.add({"number": torch.tensor([3, 4, 5])})
    assert frequencies(buffer, 6) == pytest.approx([0, 0, 0.25, 0.25, 0.25, 0.25], abs=0.02)


def test_rows_are_drawn_by_priority_and_a_new_one_gets_the_highest():
    buffer = numbered("prioritized", 7, 3)
    buffer.prioritize(torch.tensor([1.0, 2, 3])[buffer.sample(3)["number"]])
    buffer.add({"number": torch.tensor([3])})
    assert frequencies(buffer, 4) == pytest.approx([1 / 9, 2 / 9, 3 / 9, 3 / 9], abs=0.02)
    sample = buffer.sample(4)
    assert sample["chances"] == pytest.approx(torch.tensor([1, 2, 3, 3])[sample["number"]] / 9)


def test_a_buffer_beyond_the_memory_is_refused_with_its_size():
    with pytest.raises(zoo.ZooError, match=r"takes 8,000\.0 GB"):
        numbered("replay", 10**12, 1)
