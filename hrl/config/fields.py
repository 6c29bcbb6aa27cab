"""How a setting is declared: once, as a dataclass field that carries every fact about it.

The flags, their warnings and refusals, what a resumed run may change, which runs a plot averages
and the manual's table of flags all derive from these declarations. The docstring under a field is
its help text.
"""

import ast
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from enum import Enum
from functools import cache
from inspect import getmodule, getsource, signature
from itertools import pairwise
from numbers import Real
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

from hrl.errors import UserError, did_you_mean

T = TypeVar("T")
_BOUNDS = ("at least", "above", "at most", "below")  # ge, gt, le and lt


class Effect(Enum):
    """What changes when a setting does."""

    MEANING = "the meaning of a network's inputs or outputs"  # a checkpoint's value must be ours
    SHAPE = "the shapes of a network's tensors"
    LEARNING = "what is learned"
    METRICS = "what is measured, but not what is learned"
    ROUNDING = "only the rounding of floating-point numbers"
    NOTHING = "no number"


@dataclass(frozen=True)
class When:
    """A condition on the settings of a run. `~condition` is its opposite.

    Attributes:
        test: a function whose parameters are named after the settings, or the properties of
            their groups, that it reads.
        wording: completes "with ..." and "without ...".
        reason: why a setting excludes this condition, where that is not obvious.
    """

    test: Callable[..., Any]
    wording: str
    names: tuple[str, ...] = ()  # the settings to pass, if they are not the parameters' names
    negated: bool = False
    reason: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", self.names or tuple(signature(self.test).parameters))

    def __invert__(self) -> "When":
        return replace(self, negated=not self.negated)

    def because(self, reason: str) -> "When":
        return replace(self, reason=reason)

    def __str__(self) -> str:
        reason = f", because {self.reason}" if self.reason else ""
        return f"{'without' if self.negated else 'with'} {self.wording}{reason}"

    def holds(self, groups: Sequence[Any]) -> bool | None:
        """Test it on groups of settings. The answer is None if they lack one that it reads."""
        values = [[getattr(g, name) for g in groups if hasattr(g, name)] for name in self.names]
        if not all(values):
            return None
        return bool(self.test(*(found[0] for found in values))) != self.negated


def on(name: str, wording: str = "") -> When:
    """The condition that a setting, or a property of its group, is neither off, zero nor unset."""
    return When(bool, wording or f"--{name}", (name,))


def given(name: str) -> When:
    """The condition that an optional setting has a value, which may be zero."""
    return When(lambda value: value is not None, f"--{name}", (name,))


def equals(name: str, wanted: Any) -> When:
    return When(lambda value: value == wanted, f"--{name} {wanted}", (name,))


class Conflict(UserError):
    """The values of the settings in `names` cannot go together."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


@dataclass(frozen=True, kw_only=True)
class Option:
    """Everything that is known about one setting.

    Attributes:
        needs: the conditions without which it has no effect. Typing it then draws a warning.
        excludes: the conditions under which it is refused, `at` one value or else at any but its
            default. If a preset gave one of the two settings, the preset's value gives way.
        follows: a preset's value for it was tuned together with these, and gives way when one of
            the named settings really changes, or one of the conditions stops holding.
        published: it switches on a published method, which keeps h-baselines' defaults.
        essential: no preset can be tried without its typed value.
        external: it names a module or a file, so it is never taken from a stored run.
        transient: it belongs to one invocation, so it is never taken from a stored run either.
        common: the short `--help` shows it.
    """

    name: str
    default: Any
    kind: Any  # the type of one value: bool, int, float, str or dict
    many: bool = False  # it takes a list of values
    optional: bool = False  # it takes None
    owner: type = object  # the dataclass that declares it
    ge: float = -math.inf  # the bounds of a number
    gt: float = -math.inf
    le: float = math.inf
    lt: float = math.inf
    choices: tuple[str, ...] = ()
    effect: Effect = Effect.LEARNING
    needs: Sequence[When] = ()
    excludes: Sequence[When] = ()
    at: Any = None
    follows: Sequence[str | When] = ()
    published: bool = False
    essential: bool = False
    external: bool = False
    transient: bool = False
    common: bool = False
    flag: bool = True  # the command line offers it
    verbatim: bool = False  # its text is one word as typed, even "none" or a path with spaces
    widths: bool = False  # one level's value is itself a list

    @property
    def help(self) -> str:
        """The docstring under its field."""
        texts = (_docstrings(getmodule(c)).get((c.__name__, self.name)) for c in self.owner.__mro__)
        return next(filter(None, texts), "")

    def checked(self, value: Any) -> Any:
        """Check `value`, and return it as plain Python data, with lists as tuples."""
        value = plain(value)
        if value is None and self.optional:
            return None
        if self.many and value == self.default:
            return self.default
        if self.many and isinstance(value, tuple) and value:
            nested = isinstance(self.default, tuple) and tuple in map(type, self.default)
            return tuple(map(self.checked if nested else self._checked_item, value))
        return self._checked_item(value)

    def _checked_item(self, value: Any) -> Any:
        def refusal(fix: str) -> UserError:
            return UserError(f"{self.name} is {value!r}; use {fix}")

        if self.kind in (int, float):
            if isinstance(value, bool) or not isinstance(value, Real):
                raise refusal("one number")
            if not (self.ge <= (number := float(value)) <= self.le and self.gt < number < self.lt):
                ends = zip(_BOUNDS, (self.ge, self.gt, self.le, self.lt), strict=True)
                bounds = [f"{word} {end}" for word, end in ends if math.isfinite(end)]
                raise refusal(f"a number that is {' and '.join(bounds) or 'finite'}")
            if self.kind is int and value != math.floor(value):
                raise refusal("a whole number")
            return self.kind(value)
        if not isinstance(value, self.kind):
            raise refusal({bool: "True or False", str: "text", dict: "a dictionary"}[self.kind])
        if self.choices and value not in self.choices:
            raise refusal(f"one of {', '.join(self.choices)}")
        return value


@cache
def _docstrings(module: Any) -> dict[tuple[str, str], str]:
    """The docstrings of the fields in a module, by class and by name. Python itself keeps none."""
    try:
        classes = [n for n in ast.parse(getsource(module)).body if isinstance(n, ast.ClassDef)]
    except (OSError, TypeError):  # it has no source file
        return {}
    return {
        (node.name, ast.unparse(above.target)): " ".join(str(below.value.value).split())
        for node in classes
        for above, below in pairwise(node.body)
        if isinstance(above, ast.AnnAssign) and isinstance(below, ast.Expr)
        if isinstance(below.value, ast.Constant)
    }


def plain(value: Any) -> Any:
    """Turn NumPy values and paths into Python's own types, and lists into tuples."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(plain(item) for item in value) if isinstance(value, list | tuple) else value


def setting(default: T, **details: Any) -> T:
    """Declare a field of a `Config`. `details` are attributes of its `Option`."""
    return field(default=default, metadata=details)


def like(config: type, name: str, default: T) -> T:
    """Declare a setting of `config` again, with another default."""
    return field(default=default, metadata={f.name: f for f in fields(config)}[name].metadata)


def _options(config: type) -> Mapping[str, Option]:
    """The settings of a dataclass by name, except the inherited ones that it lists as `_unused`."""
    found = {}
    for item in fields(config):
        if item.metadata.get("derived") or item.name in getattr(config, "_unused", ()):
            continue
        hint: Any = get_type_hints(config)[item.name] if isinstance(item.type, str) else item.type
        types = get_args(hint) if get_origin(hint) in (UnionType, Union) else (hint,)
        first: Any = types[0]
        kind = get_args(first)[0] if get_origin(first) is tuple else get_origin(first) or first
        if kind not in (bool, int, float, str, dict) or item.default is MISSING:
            raise UserError(
                f"{config.__name__}.{item.name} cannot be a setting; give it a default and the "
                "type bool, int, float, str or a tuple of one of those, or do not annotate it"
            )
        found[item.name] = Option(
            name=item.name,
            default=item.default,
            owner=config,
            kind=kind,
            many=any(get_origin(member) is tuple for member in types),
            optional=type(None) in types,
            **item.metadata,
        )
    return found


options: Callable[[type], Mapping[str, Option]] = cache(_options)


@dataclass(frozen=True, kw_only=True)
class Config:
    """A group of settings that refuses nonsense when it is made."""

    def __post_init__(self) -> None:
        for name, option in options(type(self)).items():
            if (value := getattr(self, name)) is not option.default:
                object.__setattr__(self, name, option.checked(value))
        refuse_conflicts([self])


def refuse_conflicts(groups: Sequence[Any]) -> None:
    """Raise `Conflict` if a setting of these groups excludes what the groups hold."""
    for group in (group for group in groups if isinstance(group, Config)):
        for option in (option for option in options(type(group)).values() if option.excludes):
            value = getattr(group, option.name)
            applies = value != option.default if option.at is None else value == option.at
            for when in (when for when in option.excludes if applies and when.holds(groups)):
                fix = "add that, or leave it out" if when.negated else "change one of them"
                message = f"{option.name} is {value!r}, which cannot be used {when}; {fix}"
                raise Conflict(message, (option.name, *when.names))


def all_but(config: type, *kept: str) -> tuple[str, ...]:
    """The names of the other settings of `config`."""
    return tuple(name for name in options(config) if name not in kept)


def pick(config: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `values` that are settings of `config`."""
    return {name: values[name] for name in options(config) if name in values}


def refuse_unknown(values: Mapping[str, Any], owner: str, *configs: type) -> None:
    """Raise if `values` has an entry that none of `configs` declares."""
    known = [name for config in configs for name in options(config)]
    for name in values:
        if name not in known:
            raise UserError(
                f"{name!r} is not a setting of {owner}{did_you_mean(str(name), known)}; "
                "docs/flags.md lists the settings"
            )


def one_each(name: str, value: Any, count: int, of: str) -> tuple[Any, ...]:
    """Return `count` values for a setting that is given either once or `count` times."""
    value = plain(value)
    values = value if isinstance(value, tuple) else (value,)
    if len(values) not in (1, count):
        fix = f"one, or {count}: one for each {of}" if count > 1 else "one"
        raise UserError(f"{name} has {len(values)} values; give {fix}")
    return values * (count // len(values))
