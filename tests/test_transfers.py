"""What an update would move between a GPU and its host, seen on a CPU that poses as a GPU."""

import pytest
import torch
from test_cuda import CASES, ROLLOUTS, trained, weights
from torch.overrides import TorchFunctionMode

from hrl.runtime import kernel_traces
from hrl.training import loops

READS = {"cpu", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__"}
UPLOADS = {"tensor", "as_tensor", "new_tensor"}
# These relabel with a compute_reward of the user's, which takes NumPy arrays.
IN_NUMPY = ("td3", "fast", "guided", "her", "hac", "terms-in-info", "ends-at-goals")
DRAWS_SEEDS = ("own-lazy", "own-networks")  # for the user's networks
REPLAYING = [
    case
    for case, (module, *_) in CASES.items()
    if not module.removeprefix("multiagent.").startswith((*ROLLOUTS, "maml"))
]


class Transfers(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in READS | UPLOADS:
            self.names.add(function.__name__)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("case", REPLAYING)
def test_an_update_stays_on_its_device(case, monkeypatch):
    monkeypatch.setattr(kernel_traces, "_can_record", lambda: False)
    expected, update, seen = weights(trained(case, 16, device="cpu")), loops._update, []

    def watched(*arguments):
        with Transfers() as transfers:
            update(*arguments)
        seen.append(transfers.names)

    monkeypatch.setattr(loops, "_update", watched)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(weights(trained(case, 16, device="cpu")), expected)
    assert len(seen) >= 4
    moves = set().union(*seen[2:])  # the first updates may set something up
    assert bool(moves) == (case in IN_NUMPY or case in DRAWS_SEEDS)
