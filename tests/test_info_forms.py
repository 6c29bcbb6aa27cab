"""Success and action masks count in every form that environments give them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from hrl.envs.episode import Episode, numbers_in
from hrl.envs.spec import AgentSpec


@pytest.mark.parametrize(
    "form",
    [bool, np.bool_, np.array, torch.tensor, lambda x: [x], lambda x: (np.array([x]),)],
)
def test_success_is_read_from_any_holder_of_one_number(form):
    episode = Episode()
    for success in (False, True, False):
        episode.record(0.0, {"is_success": form(success)})
    assert (episode.finish().success, episode.any_step_success) == (0, 1)
    episode.record(0.0, {"is_success": form(True)})
    assert episode.finish().success == 1


def test_only_single_numbers_of_info_are_kept():
    loss = torch.tensor([1.5], requires_grad=True)
    others = {"pair": [1, 2], "text": ["3"], "none": None, "empty": np.zeros(0), "type": np.float32}
    assert numbers_in({"loss": loss, "row": torch.ones(2), **others}) == {"loss": 1.5}


@pytest.mark.parametrize(
    "mask",
    [[np.array([0, 1]), np.array([1, 0, 1])], ([0, 1], [1, 0, 1]), [0, 1, 1, 0, 1]],
)
def test_the_mask_of_a_multi_discrete_action_may_come_in_unequal_parts(mask):
    spec = AgentSpec.from_spaces(spaces.Box(0, 1, (1,)), spaces.MultiDiscrete([2, 3]), {}.get)
    assert spec.flatten([0.5], {"action_mask": mask}).tolist() == [0.5, 0, 1, 1, 0, 1]
    # Under one head for the six pairs, only (1, 0) and (1, 2) are allowed.
    joint = replace(spec, one_head=True)
    assert joint.flatten([0.5], {"action_mask": mask}).tolist() == [0.5, 0, 0, 0, 1, 0, 1]
