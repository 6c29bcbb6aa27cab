"""Replay against a plain list of everything that happened."""

from collections import Counter

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from hrl.replay.arrays import DeviceWriter
from hrl.replay.buffer import Replay, Step
from hrl.replay.windows import Windows

histories = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 10_000),
        "shape": st.tuples(st.integers(1, 3), st.integers(1, 2)),
        "window": st.integers(4, 12),
        "period": st.integers(1, 4),
        "steps": st.integers(1, 60),
        "end_rate": st.sampled_from([0, 0.2, 1]),
    }
)


def fill(seed, shape, window, period, steps, end_rate):
    """Random episodes in which every observation is a new number.

    Returns the replay, and the upper level's decisions by their first observation.
    """
    rng, streams = np.random.default_rng(seed), shape[0] * shape[1]
    replay = Replay(window * shape[0], shape, 1, {}, (period, 1), torch.device("cpu"))
    observation = np.arange(streams, dtype=np.float32)
    decisions, current, running = {}, [None] * streams, np.zeros(streams, bool)
    for time in range(steps):
        present = running | (rng.random(streams) < 0.7)
        ended = present & (rng.random(streams) < end_rate)
        terminated = ended & (rng.random(streams) < 0.5)
        successor = (2 * time + 1) * streams + np.arange(streams, dtype=np.float32)
        began = np.zeros(streams, bool)
        for i in np.flatnonzero(present):
            last = current[i] if running[i] else None
            if last is None or "closed" in last or rng.random() < 0.2:  # some end early
                began[i] = True
                current[i] = decisions[observation[i]] = {"path": [observation[i]], "next": None}
                if last is not None:
                    last.setdefault("closed", time)
                    last["next"] = current[i]
            current[i]["path"].append(successor[i])
            current[i]["terminated"] = terminated[i]
            if ended[i] or len(current[i]["path"]) > period:
                current[i]["closed"] = time
        step = Step(observation[:, None], successor, successor[:, None], terminated, ended, present)
        replay.add(step, {}, [began, present])
        running = present & ~ended
        observation = np.where(running, successor, successor + streams)
    held = {k: d for k, d in decisions.items() if d.get("closed", -np.inf) >= steps - window}
    return replay, held


@given(histories)
def test_the_index_holds_exactly_the_closed_decisions_of_the_window(history):
    replay, held = fill(**history)
    first = replay.get("observation", replay.decisions[0].since(0)).flatten().tolist()
    assert sorted(first) == sorted(held)
    assert len(replay.decisions[0]) == len(held)


@given(histories, st.integers(1, 3))
def test_windows_follow_decisions_and_stop_at_ends_and_at_the_write_head(history, n):
    replay, held = fill(**history)
    windows = Windows(replay, 0, replay.decisions[0].since(0), n)
    before, after = (part.squeeze(-1) for part in windows.path)
    rewards = windows.rewards

    for b, mask in enumerate(windows.steps[1]):
        chain = [held[windows.before[b, 0].item()]]
        while len(chain) < n and "closed" in (chain[-1]["next"] or ()):
            chain.append(chain[-1]["next"])
        if n > 1:
            assert windows.valid[b].sum() == len(chain)
            mask = mask & windows.valid[b, :, None]
        assert before[b][mask].tolist() == [x for d in chain for x in d["path"][:-1]]
        assert after[b][mask].tolist() == [x for d in chain for x in d["path"][1:]]
        assert rewards[b, : len(chain)].tolist() == [sum(d["path"][1:]) for d in chain]
        assert windows.after[b, -1].item() == chain[-1]["path"][-1]
        assert windows.terminated[b] == chain[-1]["terminated"]


@given(histories)
def test_single_steps_are_present_and_lead_to_their_true_successor(history):
    replay, _ = fill(**history)
    rows = replay.decisions[1].since(0)
    assert replay.get("present", rows).all()
    # The reward of each step was set to its successor.
    assert torch.equal(replay.successor(rows).flatten(), replay.get("reward", rows))


def test_short_and_long_decisions_are_sampled_equally_often():
    replay, held = fill(seed=1, shape=(2, 1), window=12, period=4, steps=50, end_rate=0.2)
    rows = replay.decisions[0].sample(2000 * len(held), torch.Generator().manual_seed(0))
    counts = Counter(replay.get("observation", rows).flatten().tolist())

    assert len({len(decision["path"]) for decision in held.values()}) > 1
    assert counts.keys() == held.keys()
    assert all(1800 < count < 2200 for count in counts.values())


def test_final_observations_take_no_more_room_once_the_ring_is_full():
    sizes = [len(fill(0, (2, 1), 8, 1, steps, 1)[0]._finals) for steps in (100, 1000)]
    assert sizes[0] == sizes[1]


def test_the_writer_for_gpu_tensors_assigns_as_numpy_does():
    tensor = torch.zeros(2, 3, dtype=torch.int64)
    writer = DeviceWriter(tensor)
    writer[0] = np.array([1, 2, 3])
    writer[1, np.array([0, 2])] = [7, 8]
    writer[0, 1:] = 0
    assert tensor.tolist() == [[1, 0, 0], [7, 0, 8]]
