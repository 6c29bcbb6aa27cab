"""Finding the user's own method, and its settings."""

from dataclasses import replace
from typing import Any

from hrl.config.options import options
from hrl.config.policy import PolicySettings, name_of_class
from hrl.envs.registry import imported
from hrl.errors import UserError, did_you_mean
from hrl.policies.method import Method


def method_named(method: Any) -> type[Method]:
    """The class that is given as itself, or as `module:Class`. This imports the module."""
    found = method
    if isinstance(method, str):
        module, _, name = method.partition(":")
        if not (module and name):
            raise UserError(f"method is {method!r}; use my_module:MyMethod")
        found = getattr(imported(module), name, None)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise UserError(f"method {name_of_class(method)} is no subclass of hrl.Method; name one")
    return found


def with_method(settings: PolicySettings, method: Any) -> PolicySettings:
    """`settings` with the class of `method`, and a checked value for each of its settings."""
    if method is None or settings.hierarchy is None:
        return settings
    kind, given = method_named(method), settings.hierarchy.method_kwargs or {}
    known = options(kind)
    for name in given.keys() - known.keys():
        raise UserError(
            f"{name!r} is not a setting of {kind.__name__}{did_you_mean(name, known)}; "
            f"it has {', '.join(known) or 'none'}"
        )
    values = {}
    for name, option in known.items():
        if name in ("goals", "levels", "optimisers", "cooperation") or hasattr(Method, name):
            raise UserError(f"{kind.__name__}.{name} hides a name of hrl.Method; rename it")
        values[name] = option.checked(given.get(name, option.default))
        if option.many and not isinstance(values[name], tuple | None):
            values[name] = (values[name],)
    hierarchy = replace(settings.hierarchy, method_kwargs=values or None)
    return replace(settings, hierarchy=hierarchy, method_class=kind)
