"""The roads of Yan et al. 2022. benchmarks/traffic.py compares their figures with the paper's."""

import numpy as np
import pytest
from roads import figures, opened


def test_the_three_actions_brake_hold_and_accelerate():
    with opened("yan:figure_eight", warm_up=0) as env:
        env.reset(seed=0)
        speeds = [30 * env.step(action)[0][1] for action in (2, 2, 1, 0, 0, 0)]
        with pytest.raises(ValueError, match="are not 0, 1 or 2"):
            env.step(3)
    assert speeds == pytest.approx([0.5, 1, 1, 0.5, 0, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "metric", "gain"),
    [
        ("yan:figure_eight", {"settling": 150, "horizon": 100}, "speed", 1.6),
        ("yan:ramp", {"settling": 400, "horizon": 600}, "outflow", 1.08),
        ("yan:bottleneck", {"horizon": 800}, "outflow", 1.1),
    ],
)
def test_the_hand_rule_beats_the_humans_without_a_collision(name, options, metric, gain):
    humans, rule = (figures(name, controller=who, **options) for who in ("human", "hand_rule"))
    assert rule[metric] > gain * humans[metric]
    assert rule["collisions"] == 0


def test_the_settling_time_is_played_but_not_scored():
    with opened("yan:figure_eight", settling=20, horizon=10, steps_per_action=1) as env:
        env.reset(seed=0)
        results = [env.step(2) for _ in range(210)]
    assert [truncated for *_, truncated, _ in results].index(True) == 209
    assert "co2" not in results[-1][4]
    assert figures("figureeight0", horizon=20)["co2"] > 0
    assert results[-1][4]["speed"] == pytest.approx(np.mean([r[1] for r in results[200:]]))


def test_an_agent_shares_the_teams_reward_for_a_while_after_its_vehicle_has_left():
    with opened("yan:bottleneck", warm_up=30, horizon=200) as env:
        first = next(iter(env.reset(seed=0)[0]))
        steps_after, total = 0, 0
        while env.agents:
            _, rewards, _, _, infos = env.step(dict.fromkeys(env.agents, 2))
            (reward,) = {value for name, value in rewards.items() if value} or {0}
            total += reward
            steps_after += first in env.agents and first not in env.vehicles().ids
    assert steps_after * 0.5 == 15
    assert total == pytest.approx(next(iter(infos.values()))["outflow"] * 100 / 3600)
