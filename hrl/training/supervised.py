"""Supervised training, with the directory, logs and checkpoints of any other run."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import Subset

from hrl.config.fields import refuse_unknown
from hrl.config.run import SupervisedConfig
from hrl.errors import UserError, diverged, say
from hrl.networks.custom import untrained
from hrl.networks.draws import seeded_globals
from hrl.networks.mlp import MLP
from hrl.networks.optim import Adam
from hrl.runtime import hardware
from hrl.runtime.interrupts import Interrupts
from hrl.seeding import derive_seed
from hrl.storage.checkpoints import (
    RESUME,
    UNTRAINED,
    Checkpoint,
    damage_reported,
    read_checkpoint,
    write_checkpoint,
)
from hrl.storage.record import read_record
from hrl.storage.run_directory import RunDirectory
from hrl.storage.snapshots import pack, unpack
from hrl.training.monitor import Callback, try_checkpoint
from hrl.training.resume import newest_whole_checkpoint, provenance, refuse_changes

NAME = "supervised"
WIDTHS = (64, 64)
_MAY_CHANGE = ("epochs", "verbose", "num_checkpoints", "device", "threads")  # to change on resuming
_GROUPS = ("model", "optimiser")


class Pairs(list):
    """(Input, target) pairs whose target has a label for each of the `heads`, if any."""

    def __init__(self, heads: tuple[int, ...]) -> None:
        self.heads, self.classes = heads, range(sum(heads))


class Samples(NamedTuple):
    """A whole data set in memory."""

    inputs: Tensor  # [N, ...]
    targets: Tensor  # [N, H] a class index for each head, or [N, T] regression targets
    heads: tuple[int, ...] = ()  # the number of classes of each; none for regression

    @classmethod
    def of(cls, data: Any, name: str) -> Self:
        """Read a sequence of (input, target) pairs. It has `classes` if the targets are labels."""
        classes = _classes_of(data)
        try:
            pairs = [data[i] for i in range(len(data))]
            inputs, targets = (
                torch.from_numpy(np.stack([np.asarray(x, np.float32) for x in column]))
                for column in zip(*pairs, strict=True)
            )
        except (TypeError, ValueError):
            raise UserError(
                f"the {name} set is no list of one or more (input, target) pairs; give each input "
                "one shape, and each target"
            ) from None
        if not (inputs.isfinite().all() and targets.isfinite().all()):
            raise UserError(f"the {name} set holds a NaN or an infinity; leave those samples out")
        targets = targets.reshape(len(pairs), -1)
        if not classes:
            return cls(inputs, targets)
        heads = data.heads if isinstance(data, Pairs) else (classes,)
        columns = zip(targets.T, map(torch.arange, heads), strict=False)
        if targets.shape[1] != len(heads) or not all(torch.isin(*x).all() for x in columns):
            raise UserError(
                f"the {name} set lists {classes} classes; make each target one whole number "
                f"from 0 to {classes - 1}"
            )
        return cls(inputs, targets.long(), heads)

    @property
    def shapes(self) -> tuple[tuple[int, ...], int]:
        """The shape of one input, and the size of a model's output."""
        return tuple(self.inputs.shape[1:]), sum(self.heads) or self.targets.shape[1]

    def to(self, device: str) -> Self:
        return self._replace(inputs=self.inputs.to(device), targets=self.targets.to(device))

    def loss(self, outputs: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """The cross-entropy or the squared error of the `outputs` for some `rows`."""
        if not self.heads:
            return F.mse_loss(outputs, self.targets[rows])
        by_head = map(F.cross_entropy, outputs.split(list(self.heads), -1), self.targets[rows].T)
        return torch.stack(list(by_head)).sum()

    def scores(self, outputs: Tensor) -> dict[str, float]:
        """The `loss` of the outputs for all rows, and their `accuracy` or `r2`."""
        loss = self.loss(outputs)
        if self.heads:
            chosen = torch.stack([x.argmax(-1) for x in outputs.split(list(self.heads), -1)], -1)
            metric = {"accuracy": (chosen == self.targets).all(-1).float().mean()}
        else:
            metric = {"r2": 1 - loss / self.targets.var(0, correction=0).mean()}
        return {name: value.item() for name, value in ({"loss": loss} | metric).items()}


def _classes_of(data: Any) -> int:
    if isinstance(data, Subset) and not hasattr(data, "classes"):  # as random_split gives
        return _classes_of(data.dataset)
    return len(getattr(data, "classes", ()))


class _Record(NamedTuple):
    started: str
    settings: dict[str, Any]


def _read_record(file: Path) -> _Record:
    data = read_record(file)
    if data.get("algorithm") != NAME or not isinstance(data.get(NAME), dict):
        raise UserError(f"{file} is not of a supervised run; choose another log_dir")
    return _Record(str(data.get("date/time")), data[NAME])


def default_mlp(shape: tuple[int, ...], outputs: int) -> nn.Module:
    """The default model: two ReLU layers, and a linear one."""
    network = MLP([math.prod(shape), *WIDTHS, outputs], layer_norm=False)
    network.initialise(torch.default_generator, xavier=True)
    return nn.Sequential(nn.Unflatten(0, (-1, 1)), nn.Flatten(), network)


class SupervisedTrainer:
    """Fits a model to (input, target) pairs. One iteration is one epoch.

    Args:
        train, test: sequences of pairs, such as torch's data sets. With an attribute `classes`,
            targets are class indices; otherwise the loss is the squared error.
        factory: makes the model from the shape of an input and the number of outputs.
        settings: `batch_size`, `learning_rate`, `device`, `threads` and `verbose`.

    Attributes:
        model: the model, as trained so far.
        progress: the fraction of the latest call's epochs that is done.
    """

    def __init__(
        self,
        train: Any,
        test: Any = None,
        factory: Callable[[tuple[int, ...], int], nn.Module] = default_mlp,
        **settings: Any,
    ) -> None:
        refuse_unknown(settings, "SupervisedTrainer", SupervisedConfig)
        for name in settings.keys() & {"epochs", "seed", "eval_interval", "num_checkpoints"}:
            raise UserError(f"{name} is an argument of SupervisedTrainer.learn; leave it out here")
        self._config, self._factory = SupervisedConfig(**settings), factory
        hardware.check_device(self._config.device)
        self._train = Samples.of(train, "training").to(self._config.device)
        self._test = None if test is None else Samples.of(test, "test").to(self._config.device)
        if self._test and self._test.shapes != self._train.shapes:
            raise UserError("the test set's shapes differ from the training set's; make them agree")
        self._interrupts = Interrupts()
        self._build(self._config.seed)

    def _build(self, seed: int) -> None:
        with seeded_globals(derive_seed(seed, "model"), torch.device("cpu")):
            factory = self._factory
            model = None if isinstance(factory, nn.Module) else factory(*self._train.shapes)
        if not isinstance(model, nn.Module):
            raise UserError(
                "factory makes no model; give a function from the shape of an input and the number "
                "of outputs to a new torch.nn.Module"
            )
        self.model = model.to(self._config.device)
        with torch.no_grad():
            shape = list(self.model.eval()(self._train.inputs[:1]).shape)
        if shape != (wanted := [1, self._train.shapes[1]]):
            raise UserError(f"the model's output for one sample is {shape}; make it {wanted}")
        learning = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        self._optimiser = Adam(learning, self._config.learning_rate)
        self._epochs, self._seconds, self.progress = 0, 0.0, 0.0
        self._unsaved: Callable[[], Checkpoint] | None = None  # of the latest whole epoch

    def learn(
        self,
        epochs: int,
        log_dir: str | PathLike[str] | None = None,
        seed: int = SupervisedConfig.seed,
        eval_interval: int = SupervisedConfig.eval_interval,
        num_checkpoints: int = SupervisedConfig.num_checkpoints,
        *,
        resume: bool = False,
        callback: Callback | None = None,
    ) -> None:
        """Train a new model for `epochs`, or with `resume` the one in `log_dir` until it has them.

        The other arguments are those of `RLAlgorithm.learn`, in epochs.
        """
        given = {"epochs": epochs, "seed": seed, "eval_interval": eval_interval}
        config = replace(self._config, num_checkpoints=num_checkpoints, **given)  # type: ignore[arg-type]
        if resume and log_dir is None:
            raise UserError("resume needs a log_dir; name the run's directory")
        with hardware.threads(config.threads), ExitStack() as stack:
            directory = None
            if log_dir is not None:
                directory = RunDirectory(Path(log_dir), resume, _read_record)
                stack.enter_context(closing(directory))
                stack.callback(directory.withdraw)  # if it fails before its first row
            self._interrupts = Interrupts()
            self._build(config.seed)
            if directory:
                self._open(directory, config)
                try_checkpoint(self._copy(directory), directory)
                stack.enter_context(self._interrupts.held(partial(self._save, directory)))
            self.progress, stopped = self._epochs / config.epochs, False
            while self._epochs < config.epochs and not (stopped or self._interrupts.pending):
                stopped = self._iteration(config, directory, callback)

    def evaluate(self) -> dict[str, float]:
        """The `loss`, and the `accuracy` or `r2`, on the test set or else on the training set."""
        samples = self._test or self._train
        with torch.no_grad():
            parts = map(self.model.eval(), samples.inputs.split(self._config.batch_size))
            return samples.scores(torch.cat(list(parts)))

    def load(self, path: str | PathLike[str]) -> None:
        """Load the model of a checkpoint, or of a run's latest checkpoint."""
        with damage_reported(path):
            self.model.load_state_dict(read_checkpoint(path, ["model"]).tensors["model"])

    def _open(self, directory: RunDirectory, config: SupervisedConfig) -> None:
        settings = vars(config) | {"samples": len(self._train.inputs)}
        if directory.found:
            before = directory.found.settings
            refuse_changes(before, settings, _MAY_CHANGE, "epochs", directory.path)
            if checkpoint := newest_whole_checkpoint(directory.path, _GROUPS, lambda _: None):
                with damage_reported(directory.path):
                    self._resume(checkpoint, directory)
            else:
                directory.start_over()
        directory.describe(provenance() | {"algorithm": NAME, NAME: settings}, settings)

    def _resume(self, checkpoint: Checkpoint, directory: RunDirectory) -> None:
        self.model.load_state_dict(checkpoint.tensors["model"])
        self._optimiser.load_state_dict(checkpoint.tensors["optimiser"])
        stored = unpack(checkpoint.tensors[RESUME])
        self._epochs, self._seconds = checkpoint.description["steps"], stored["seconds"]
        directory.rewind(stored["logs"], self._epochs)

    def _iteration(
        self, config: SupervisedConfig, directory: RunDirectory | None, callback: Callback | None
    ) -> bool:
        """Train for an epoch and do what is then due. Returns whether the callback ends the run."""
        with self._interrupts.waiting:  # what would be saved is a copy
            started, loss = time.perf_counter(), self._epoch(config)
        self._epochs = epoch = self._epochs + 1
        self._seconds += time.perf_counter() - started
        self.progress = epoch / config.epochs
        totals = {"total/epochs": epoch, "total/steps": epoch, "total/duration": self._seconds}
        rows: dict[str, dict[str, float]] = {"train": totals | {"loss": loss}}
        if self._test and (epoch % config.eval_interval == 0 or epoch == config.epochs):
            with self._interrupts.waiting:
                rows["eval_0"] = {"total_step": epoch} | (scores := self.evaluate())
                if config.verbose:
                    shown = ", ".join(f"test {k} {v:.4g}" for k, v in scores.items())
                    say(f"epoch {epoch}: {shown}")
        if directory:
            directory.log_training(rows["train"], epoch)
            if "eval_0" in rows:
                directory.log_evaluation(0, rows["eval_0"], epoch)
        if not math.isfinite(loss):
            raise diverged("the loss")
        if directory:
            self._unsaved = self._copy(directory)
        with self._interrupts.waiting:
            stopped = any([callback(name, row) for name, row in rows.items()] if callback else ())
        share = config.num_checkpoints / config.epochs
        if directory and (
            stopped or epoch == config.epochs or int(epoch * share) > int((epoch - 1) * share)
        ):
            self._save(directory)
        return stopped

    def _epoch(self, config: SupervisedConfig) -> float:
        """Train for one epoch. Its draws depend only on the seed and the epoch's number."""
        train, device, total = self._train, torch.device(config.device), 0.0
        self.model.train()
        with seeded_globals(derive_seed(config.seed, "epoch", self._epochs), device):
            order = torch.randperm(len(train.inputs), device=device)
            for rows in order.tensor_split(math.ceil(len(order) / config.batch_size)):
                self._optimiser.minimise(loss := train.loss(self.model(train.inputs[rows]), rows))
                total += loss.item() * len(rows)
        self.model.eval()
        return total / len(train.inputs)

    def _copy(self, directory: RunDirectory) -> Callable[[], Checkpoint]:
        """Copy the current state, and return a function that makes a checkpoint of the copy."""
        description = {
            "algorithm": NAME,
            "steps": self._epochs,
            UNTRAINED: [name for name, _ in untrained(self.model)],
        }
        tensors = {
            "model": {name: t.clone() for name, t in self.model.state_dict().items()},
            "optimiser": deepcopy(self._optimiser.state_dict()),
        }
        logs = {name: list(rows) for name, rows in directory.logs().items()}
        snapshot = {"seconds": self._seconds, "logs": logs}
        return lambda: Checkpoint(description, tensors | {RESUME: pack(snapshot)})

    def _save(self, directory: RunDirectory) -> None:
        if self._unsaved:
            with self._interrupts.saving():
                checkpoint = self._unsaved()
                folder = directory.checkpoints / f"itr-{checkpoint.description['steps']}"
                write_checkpoint(folder, checkpoint, replace=True)
            self._unsaved = None
