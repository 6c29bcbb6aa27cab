"""The grid of a sweep: which runs it stands for, where each goes, and its form as a TOML file."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from hrl import h_baselines
from hrl.config.algorithms import POLICIES, SETTINGS
from hrl.config.fields import Option
from hrl.errors import UserError, did_you_mean
from hrl.experiments.plots import ENV_OPTION
from hrl.storage.files import MAX_JSON_DEPTH, parse_json, path_component, read_bounded
from hrl.text import decode

MAX_TRIALS = 1000  # as many as `hrl plot` reads
SEEDS = range(2**32)
_MAX_LABEL = 200  # bytes
MAX_BYTES = 2**16
MAX_DOTS = 200  # on a line: the memory that a dotted key takes to parse is its length squared
_TYPESET = {*"\u00a0\u2018\u2019\u201c\u201d"}  # as text from a web page or a word processor has


Settings = Mapping[str, Any]

POLICY = Option(name="policy", default="fcnet", kind=str, choices=tuple(POLICIES))
_BY_SPELLING = {
    "policy": POLICY,
    **{name: option for name, option in SETTINGS.items() if option.flag},
    **{spelling: SETTINGS[name] for name, spelling in h_baselines.SPELLINGS.items()},
}
_RESERVED = {
    "seed": "list the seeds, as in --seeds 1-5",
    "n_training": "list the seeds, as in --seeds 1-5",
    "n_cpus": "use --jobs",
    "log_dir": "give the sweep's folder as --log_dir",
    "resume": "leave it out, since a sweep always resumes",
    "config": "write the settings in a sweep file",
    "ray": "type --ray with the command",
}
_TYPES: dict[type, tuple[tuple[type, ...], str]] = {
    bool: ((bool,), "true or false"),
    int: ((int, float), "a number, without quotes"),
    float: ((int, float), "a number, without quotes"),
    str: ((str,), "text, in quotes"),
    dict: ((dict,), "a table, such as {N = 3}"),
}


def option_named(name: str) -> Option:
    """The setting that a sweep may give under `name`."""
    if name not in _BY_SPELLING:
        near = did_you_mean(name[:100], _BY_SPELLING)
        raise UserError(
            f"{name[:100]!r} is not a setting{near}; docs/flags.md lists them, "
            f"and an option of the environment is varied as {ENV_OPTION}KEY"
        )
    if name in _RESERVED:
        raise UserError(f"{name} is not a setting of a sweep's trials; {_RESERVED[name]}")
    return _BY_SPELLING[name]


def env_option(name: str) -> str | None:
    """The KEY of a name `env_kwargs.KEY`, or None for any other name."""
    if not name.startswith(ENV_OPTION):
        return None
    if not (key := name.removeprefix(ENV_OPTION)) or not key.isprintable() or {*key} & {*".= "}:
        raise UserError(
            f"{name[:100]!r} does not name one option; write the name and then its values, as in "
            f"{ENV_OPTION}share 0 0.1, and give a nested option whole, as JSON"
        )
    return key


def checked(option: Option, value: Any, depth: int = 0) -> Any:
    """Check the type of a value from a file. `resolve` checks its range."""
    types, wording = _TYPES[option.kind]
    if option.optional and isinstance(value, str) and value.lower() == "none":
        return value if option.name == "preset" else None
    is_list = isinstance(value, list) and option.kind not in (bool, dict) and option is not POLICY
    if is_list and value and depth < 1 + option.widths:
        return [checked(option, item, depth + 1) for item in value]
    if type(value) not in types:
        raise UserError(f"{option.name} is {value!r:.100}; use {wording}")
    if isinstance(value, int) and abs(value) >= 2**63:
        raise UserError(f"{option.name} is too large for TOML; use a smaller number")
    if isinstance(value, str) and not value.isprintable():
        raise UserError(f"{option.name} is {value!r:.100}; use printable text")
    if option is POLICY and value not in POLICIES:
        raise UserError(f"policy is {value!r:.100}; use {', '.join(POLICIES)}")
    return value


class Arm(NamedTuple):
    """One arm of a sweep on one task. Its trials differ only in their seed."""

    task: str
    folder: Path  # <task>/<setting>
    settings: Settings
    varied_options: Sequence[str] = ()  # the KEY of each varied `env_kwargs.KEY`


@dataclass(frozen=True, kw_only=True)
class Grid:
    """Tasks x variants x every combination of the values in `vary` x seeds."""

    tasks: Sequence[str] = ()
    seeds: Sequence[int] = (1, 2, 3, 4)
    settings: Settings = field(default_factory=dict)  # of every trial, unless overridden
    variants: Mapping[str, Settings] = field(default_factory=dict)
    vary: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def arms(self, typed: Settings) -> list[Arm]:
        """List the arms. The `typed` settings override the common ones and those of variants."""
        self._check(typed)
        arms: dict[str, Arm] = {}
        variants = self.variants or {"": {}}
        for task, variant, *values in product(self.tasks, variants, *self.vary.values()):
            varied = dict(zip(self.vary, values, strict=True))
            folder = Path(path_component(task), _label(variant, varied))
            if str(folder).casefold() in arms:  # as on macOS and Windows
                raise UserError(
                    f"two tasks or settings would share the folder {folder}; "
                    "list each once, or give them names as variants in a sweep file"
                )
            layers = (_layer(name, value) for name, value in varied.items())
            settings = _merged(self.settings, variants[variant], typed, *layers)
            arms[str(folder).casefold()] = Arm(task, folder, settings, self.varied_options)
        return list(arms.values())

    @property
    def varied_options(self) -> list[str]:
        """The KEY of each varied `env_kwargs.KEY`."""
        return [key for name in self.vary if (key := env_option(name))]

    def _check(self, typed: Settings) -> None:
        if not self.tasks:
            raise UserError("the sweep has no task; name some before the flags, or in its file")
        axes = {"seeds": self.seeds, **self.vary}
        for name, values in axes.items():
            if not values:
                raise UserError(f"{name} has no values; give at least one")
        count = len(self.tasks) * (len(self.variants) or 1) * prod(map(len, axes.values()))
        if count > MAX_TRIALS:
            shown = f"{count:,}" if count < 10**12 else "far more"
            raise UserError(f"the limit is {MAX_TRIALS:,} trials and this has {shown}; split it up")
        for seed in self.seeds:
            if seed not in SEEDS:
                raise UserError(f"a seed is {seed}; use 0 to {SEEDS[-1]}")
            if self.seeds.count(seed) > 1:
                raise UserError(f"the seed {seed} is listed twice; list it once")
        tables = ({"env_kwargs": table} for table in self.vary.get("env_kwargs", ()))
        for fixed in (typed, *self.variants.values(), *tables):
            names = {*fixed, *(ENV_OPTION + key for key in fixed.get("env_kwargs") or {})}
            for name in names & self.vary.keys() - {"env_kwargs"}:
                raise UserError(f"{name} is both varied and set to one value; do one of the two")


def _layer(name: str, value: Any) -> Settings:
    """The settings that one value of a varied name stands for."""
    return {"env_kwargs": {key: value}} if (key := env_option(name)) else {name: value}


def _merged(*layers: Settings) -> Settings:
    """Merge settings, of which later ones win. The environment's options merge key by key."""
    merged = {name: value for layer in layers for name, value in layer.items()}
    options = {k: v for layer in layers for k, v in (layer.get("env_kwargs") or {}).items()}
    return merged | {"env_kwargs": options} if options else merged


def _label(variant: str, varied: Settings) -> str:
    """The name of an arm's folder, such as `hiro,alg=SAC,layers=64+64`."""
    parts = [path_component(variant)] if variant else []
    # The underscore lets a value begin with a minus sign.
    for name, value in varied.items():
        parts.append("=".join(path_component(f"_{text}")[1:] for text in (name, _text(value))))
    label = (",".join(parts) or "default").encode()
    if len(label) > _MAX_LABEL:
        label = label[: _MAX_LABEL - 9] + b"-" + sha256(label).hexdigest()[:8].encode()
    return label.decode(errors="ignore")


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "+".join(f"{key}_{_text(item)}" for key, item in sorted(value.items())) or "none"
    if isinstance(value, list):
        return ("_" if any(isinstance(v, list) for v in value) else "+").join(map(_text, value))
    if isinstance(value, str):
        return value
    return str(value).lower().removesuffix(".0")


def read_sweep(path: Path) -> Grid:
    """Read a sweep from a TOML file, which may be untrusted."""
    text = decode(read_bounded(path, MAX_BYTES), path)
    try:
        document = _document(text)
        for key in document:
            if key not in _READERS:
                raise UserError(
                    f"{key[:100]!r} is not a key of a sweep file{did_you_mean(key[:100], _READERS)}"
                    f"; use {', '.join(_READERS)}, and put flags under [settings]"
                )
        return Grid(**{key: _READERS[key](key, value) for key, value in document.items()})
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def refuse_untrusted(path: Path, grid: Grid, typed_tasks: Sequence[str]) -> None:
    """Raise if the file would have a module imported, or another file read."""
    from hrl.envs import registry  # which loads Gymnasium
    from hrl.experiments import trust

    def refuse(what: str) -> UserError:
        return UserError(f"{path} {what}; if you trust this file, add --trust")

    for task in () if typed_tasks else grid.tasks:
        if registry.reaches_outside(task):
            raise refuse(f"names {task[:100]!r}, which imports a module or reads files")
    varied = (_layer(name, value) for name, values in grid.vary.items() for value in values)
    for settings in (grid.settings, *grid.variants.values(), *varied):
        for name, value in settings.items():
            if name in SETTINGS and SETTINGS[name].external and value is not None:
                raise refuse(f"gives {name}, which reads a file or imports a module")
        if trust.holds_text(settings.get("method_kwargs")):
            raise refuse("gives a method text that may name a file or module")
        for task in typed_tasks or grid.tasks:
            if trust.untrusted_options(task, settings.get("env_kwargs") or {}):
                raise refuse(f"gives {task[:100]} text that may name a file or module")


def _document(toml: str) -> dict[str, Any]:
    lines = re.split(r"\r*\n|\r", toml)
    for number, line in enumerate(lines, start=1):
        if line.count(".") > MAX_DOTS:
            raise UserError(f"line {number} has over {MAX_DOTS} dots; break it up")
    try:
        text = json.dumps(tomllib.loads("\n".join(lines)))
    except RecursionError:
        raise UserError(f"it is nested more than {MAX_JSON_DEPTH} deep; flatten it") from None
    except TypeError as error:
        raise UserError("it holds a date or a time; put that in quotes") from error
    except ValueError as error:
        fix = "retype its no-break spaces and curly quotes" if _TYPESET & {*toml} else "correct it"
        raise UserError(f"it is not valid TOML ({error}); {fix}") from error
    return parse_json(text, "it")


def _list_of(kind: type, example: str) -> Callable[[str, Any], list[Any]]:
    def read(key: str, value: Any) -> list[Any]:
        if not isinstance(value, list) or any(type(item) is not kind for item in value):
            raise UserError(f"{key} is {value!r:.100}; use a list such as {example}")
        return value

    return read


def _table(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f"{key} is {value!r:.100}; use a table, under a line [{key}]")
    return value


def _settings(key: str, value: Any, read: Callable[[Option, Any], Any] = checked) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, item in _table(key, value).items():
        if name in ("tasks", "seeds"):
            raise UserError(f"{name} stands under [{key}]; move it to the top of the file")
        if (option := option_named(name)).name in found:
            raise UserError(f"[{key}] gives {option.name} twice; give it once")
        found[option.name] = read(option, item)
    return found


def _listed(name: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise UserError(f"[vary] {name} is {value!r:.100}; use a list of values")
    return value


def _values(option: Option, value: Any) -> list[Any]:
    return [checked(option, item) for item in _listed(option.name, value)]


def _vary(key: str, value: Any) -> dict[str, Any]:
    """Read [vary], in which TOML takes `env_kwargs.KEY`, unless it is quoted, for a table."""
    found: dict[str, Any] = {}
    for name, item in _table(key, value).items():
        is_table = name == "env_kwargs" and isinstance(item, dict)
        axes = {ENV_OPTION + k: v for k, v in item.items()} if is_table else {name: item}
        for axis, values in axes.items():
            if env_option(axis):
                read = {axis: [None if v == "none" else v for v in _listed(axis, values)]}
            else:
                read = _settings(key, {axis: values}, _values)
            for repeated in read.keys() & found.keys():
                raise UserError(f"[{key}] gives {repeated} twice; give it once")
            found |= read
    return found


def _variants(key: str, value: Any) -> dict[str, Any]:
    return {name: _settings(f"{key}.{name}", item) for name, item in _table(key, value).items()}


_READERS: dict[str, Callable[[str, Any], Any]] = {
    "tasks": _list_of(str, '["AntMaze", "Pendulum-v1"]'),
    "seeds": _list_of(int, "[1, 2, 3]"),
    "settings": _settings,
    "vary": _vary,
    "variants": _variants,
}
