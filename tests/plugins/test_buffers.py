import numpy as np
import pytest
import torch

import zoo
from zoo.testing.findings import stored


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


def episodes_of(stack, steps, seed=0):
    """Yield the rows of four envs, which see random frames and often begin a new episode."""
    rng = np.random.default_rng(seed)

    def frame():
        return rng.integers(256, size=(37, 37), dtype=np.uint8)

    windows = [[frame()] * 4 for _ in range(4)]
    for step in range(steps):
        following = [[*window[1:], frame()] for window in windows]
        before, after = (
            torch.from_numpy(np.stack([stack(window) for window in each]))
            for each in (windows, following)
        )
        yield {"grid0": before, "next grid0": after, "number": 4 * step + torch.arange(4)}
        windows = [[frame()] * 4 if rng.random() < 0.05 else window for window in following]


STACKS = {
    "channels first": np.stack,
    "channels last": lambda window: np.stack(window, -1),
    "in colour": lambda window: np.stack(window)[..., None].repeat(3, -1),
    "floats": lambda window: np.stack(window) / np.float32(255),
    "one frame": lambda window: window[-1],
    "one frame in colour": lambda window: window[-1][..., None].repeat(3, -1),
}


def assert_samples_are_among(added, buffer):
    sample = buffer.sample(len(buffer))
    for name in ("grid0", "next grid0"):
        assert torch.equal(sample[name], torch.cat([r[name] for r in added])[sample["number"]])


@pytest.mark.parametrize("kind", ["replay", "prioritized"])
@pytest.mark.parametrize("layout", STACKS)
def test_each_frame_is_stored_once_and_samples_have_the_images_that_were_added(kind, layout):
    buffer, added = zoo.lookup("buffer", kind)(202, np.random.default_rng(0)), []
    for rows in episodes_of(STACKS[layout], 150):
        buffer.add(rows)
        added.append(rows)
        if len(added) == 100:
            state = stored(buffer.state_dict())
            buffer = zoo.lookup("buffer", kind)(202, np.random.default_rng(1))
            buffer.load_state_dict(state)
        if len(added) % 10 == 0:
            assert_samples_are_among(added, buffer)
    (images,) = buffer.state_dict()["images"]
    assert 202 < len(images["frames"]) < 1.3 * 202


def test_images_that_share_no_frames_are_kept_whole():
    buffer = zoo.lookup("buffer", "replay")(600, np.random.default_rng(0))
    images = torch.randint(256, (2, 900, 3, 36, 36), dtype=torch.uint8)
    rows = {"grid0": images[0], "next grid0": images[1], "number": torch.arange(900)}
    for part in slice(0, 500), slice(500, 900):
        buffer.add({name: column[part] for name, column in rows.items()})
    assert_samples_are_among([rows], buffer)


def test_a_state_of_format_2_with_whole_images_loads():
    added = list(episodes_of(np.stack, 20))
    columns = {name: torch.cat([rows[name] for rows in added[:10]]) for name in added[0]}
    buffer = zoo.lookup("buffer", "replay")(100, np.random.default_rng(0))
    buffer.load_state_dict({"columns": columns, "added": 40})
    assert_samples_are_among(added, buffer)
    for rows in added[10:]:
        buffer.add(rows)
    assert_samples_are_among(added, buffer)


@pytest.mark.parametrize("slot", [-1, 10**6])
def test_a_state_whose_rows_point_beyond_its_frames_is_refused(slot):
    buffer = zoo.lookup("buffer", "replay")(8, np.random.default_rng(0))
    buffer.add(next(episodes_of(np.stack, 1)))
    state = buffer.state_dict()
    state["images"][0]["slots"]["grid0"][0, 0] = slot
    with pytest.raises(ValueError, match="a frame that is not stored"):
        buffer.load_state_dict(state)
