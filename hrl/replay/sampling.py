"""Which of a level's decisions an update trains on, and their importance weights."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from torch import Generator, Tensor

from hrl.config.learner import LevelConfig
from hrl.replay.decisions import Decisions
from hrl.replay.priorities import Priorities
from hrl.replay.windows import Steps, Windows

CANDIDATES = 8  # for each sample, where some decisions are preferred to others


class Draw(NamedTuple):
    """W windows of L consecutive decisions, laid end to end. Under plain replay L is 1."""

    rows: Tensor  # [W L] the rows at which they began
    weight: Tensor | None = None  # [W L] the weights of their losses; 0 for padding
    valid: Tensor | None = None  # [W, L] False for padding; None if L is 1
    numbers: Tensor | None = None  # [W] the indices of their priorities


class Sampler:
    """Samples one level of `replay` as its `config` says. A data set is sampled by `draw` alone.

    Attributes:
        preference: gives the relative probabilities of rows, in place of uniform sampling.
    """

    preference: Callable[[Tensor], Tensor] | None = None

    def __init__(self, replay: Steps, level: int, config: LevelConfig) -> None:
        self.replay, self._level, self._config = replay, level, config
        self.decisions: Any = replay.decisions[level]
        self.takes_all = config.whole_buffer or config.is_on_policy  # so batches vary in size
        self.priorities = None
        if config.prioritized_replay:
            self.priorities = Priorities(cast(Decisions, self.decisions), config.priority_exponent)

    @property
    def _usable(self) -> range:
        """The decisions to draw from. SARSA's are usable only once their next action is known."""
        held = self.decisions.held
        return range(held.start, self.decisions.followed) if self._config.is_on_policy else held

    @property
    def is_ready(self) -> bool:
        """Whether a minibatch of decisions has been stored since the last `forget`."""
        usable = self._usable
        return bool(usable) and usable.stop - self.decisions.forgotten >= self._config.batch_size

    def draw(self, generator: Generator) -> Draw:
        config, decisions, weight, numbers = self._config, self.decisions, None, None
        if self.takes_all:
            rows = decisions.since(self._usable.start, self._usable.stop)
        elif self.priorities:
            numbers, relative_probability = self.priorities.sample(config.batch_size, generator)
            rows = decisions.rows_of(numbers)
            weight = relative_probability**-config.importance_exponent
            weight = weight / weight.amax() if config.normalize_importance else weight
        elif self.preference:
            rows = decisions.sample(CANDIDATES * config.batch_size, generator)
            rows = rows[
                self.preference(rows).multinomial(config.batch_size, True, generator=generator)
            ]
        else:
            rows = decisions.sample(config.batch_size, generator)
        if config.window == 1:
            return Draw(rows, weight, None, numbers)
        windows = Windows(self.replay, self._level, rows, config.window)
        assert windows.valid is not None
        counts = windows.valid / windows.valid.float().mean()  # a mean over the real steps
        weight = counts if weight is None else counts * weight.unsqueeze(1)
        return Draw(windows.first_rows.flatten(), weight.flatten(), windows.valid, numbers)

    def learned(self, draw: Draw, squared_errors: Tensor | None) -> None:
        """Called after an update on `draw`, with its [W L] TD errors if priorities need them."""
        if self.priorities and draw.numbers is not None and squared_errors is not None:
            if draw.valid is not None:
                total = (squared_errors.view_as(draw.valid) * draw.valid).sum(1)
                squared_errors = total / draw.valid.sum(1)
            self.priorities.set(draw.numbers, squared_errors.sqrt())
        if self._config.is_on_policy:
            self.forget()

    def forget(self) -> None:
        """Sample only the decisions that come from now on."""
        self.decisions.forgotten = self._usable.stop
