"""From the text of --method to checked instances."""

import difflib
import functools
import importlib
import inspect
import re
import sysconfig
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from scalable_agent_v2 import methods as built_in
from scalable_agent_v2.backend import startup
from scalable_agent_v2.errors import ConfigError, suggest
from scalable_agent_v2.methods import faults
from scalable_agent_v2.methods.extension import PolicyExtension
from scalable_agent_v2.methods.fields import checked_settings
from scalable_agent_v2.methods.protocol import Method, has_hook, name_of, short_name, values_of
from scalable_agent_v2.methods.replay import Replay
from scalable_agent_v2.settings.method_text import NONE, read_methods

_IN_ORDER = """
    Modules Replay Clear Teacher AbsentCloning Anchor Agem KeepRecent KeepRewarded Ewc EwcPerTask
    Mas Si L2 ProgressAndCompress Packnet Clonex L2Init ShrinkAndPerturb Redo ContinualBackprop
    WeightClipping C_Chain Reset
"""
BUILT_IN: dict[str, type[Method]] = {
    name_of(kind): kind for kind in map(vars(built_in).__getitem__, _IN_ORDER.split())
}
_PACKAGE = str(Path(__file__).parents[1])
TOLD = ("nothing", "boundaries", "task")  # Each includes those before it.
_REPLAY_HOOKS = {  # With what a run can have only one method for, or "".
    "replay_keys": "what the replay keeps",
    "replay_draw": "what is replayed",
    "replay_priorities": "the replay's priorities",
    "stored_fields": "",
}
_HOOKS = [name for name, value in vars(Method).items() if callable(value) and name[0] != "_"]


def find_class(name: str, known: Mapping[str, Any]) -> tuple[str, type[Method]]:
    """Returns the name in its true letter case, and its class. `known` ones need no import."""
    if name in known or name in BUILT_IN:
        return name, known.get(name) or BUILT_IN[name]
    module_name, colon, attribute = name.partition(":")
    if not colon:
        raise ConfigError(
            f"There is no method {name!r}. {suggest(name, [NONE, *BUILT_IN])} "
            "Commas combine methods, and your own is module:Class."
        )
    module = import_users_module(module_name, name, "Method")
    own = {k: x for k, x in vars(module).items() if inspect.isclass(x) and issubclass(x, Method)}
    own.pop("Method", None)
    if attribute not in own:
        attribute = {key.lower(): key for key in own}.get(attribute.lower(), attribute)
    kind: Any = functools.reduce(lambda x, key: getattr(x, key, None), attribute.split("."), module)
    if Method not in getattr(kind, "__mro__", ())[1:]:
        advice = suggest(attribute, own) if own and kind is None else ""
        if module_name == "__main__":
            advice = "A script or a notebook defined it: give it to train() again."
        raise ConfigError(
            f"Method {name}: {getattr(module, '__file__', module_name)} has no subclass of "
            f"scalable_agent_v2.Method by that name. {advice}".strip()
        )
    return f"{module_name}:{attribute}", kind


def instantiate(kind: type[Method], settings: Mapping[str, Any]) -> Method:
    try:
        return kind(**checked_settings(kind, settings))
    except Exception as error:  # An annotation may name what was never imported.
        cause = error if isinstance(error, ValueError) else faults.summary_of(error)
        raise _refusal(kind, str(cause)) from None


def instances_of(text: str, known: Mapping[str, Any]) -> list[Method]:
    return [instantiate(find_class(x.name, known)[1], x.arguments) for x in read_methods(text)]


def extension_of(method: Method) -> PolicyExtension:
    if not isinstance(extension := _called(method, "extend_policy"), PolicyExtension):
        raise _refusal(type(method), "extend_policy must return a new PolicyExtension.")
    return extension


def copy_of(method: Method) -> Method:
    return type(method)(**values_of(method))


def needs_of(kind: type[Method]) -> tuple[type[Method], ...]:
    if not isinstance(kind.needs, tuple | list) or not all(
        inspect.isclass(each) and issubclass(each, Method) for each in kind.needs
    ):
        raise _refusal(kind, "`needs` must be a tuple of methods' classes.")
    return (*kind.needs, *[Replay] * any(has_hook(kind, hook) for hook in _REPLAY_HOOKS))


def with_companions(methods: Sequence[Method]) -> Iterator[Method]:
    for method in methods:
        yield method
        companions = _called(method, "companions")
        if not isinstance(companions, Sequence) or not all(
            isinstance(x, Method) and not isinstance(x, Replay | type(method)) for x in companions
        ):
            advice = "instances of other methods. For replay, subclass Replay or Clear."
            raise _refusal(type(method), f"companions must return a list of {advice}")
        yield from with_companions(companions)


def check_combination(methods: Sequence[Method]) -> None:
    """Takes all that run together, companions too."""
    for place, method in enumerate(methods):
        _refuse_idle_hooks(method)
        for other in methods[:place]:
            if clash := _clash(other, method):
                pair = " and ".join(name_of(type(each)) for each in (other, method))
                raise ConfigError(f"The methods {pair} cannot be combined: {clash}")
    for method in methods:
        for needed in needs_of(type(method)):  # Only a companion can lack one.
            if not any(isinstance(other, needed) for other in methods):
                raise _refusal(type(method), f"it needs {name_of(needed)}; add that to --method.")
        _called(method, "check", methods)


def knowledge_of_schedule(methods: Sequence[Method]) -> str:
    """Returns the `told` of the method that is told most."""
    return max(["nothing", *(method.told for method in methods)], key=TOLD.index)


def has_users_method(methods: Sequence[Method]) -> bool:
    return any(type(method) not in BUILT_IN.values() for method in methods)


def import_users_module(module: str, name: str, what: str) -> Any:
    """`what` is the kind of thing that `name` names in it, such as Method."""
    if module.endswith(".py") or not re.fullmatch(r"\w+(\.\w+)*", module):
        meant = name.replace(".py:", ":").strip("./").replace("/", ".")
        raise ConfigError(f"{what} {name}: name a module, as `import` does, such as {meant}.")
    try:
        with startup.quiet_tensorflow_import():
            return importlib.import_module(module)
    except Exception as error:  # Anything can go wrong in a user's module.
        ours = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<", _PACKAGE
        files = {x.filename for x in traceback.extract_tb(error.__traceback__)}
        place = faults.raised_at(error, [file for file in files if not file.startswith(ours)])
        advice = f" ({place})" if place else ""
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            advice = ". Run from the folder that holds it, or add that folder to PYTHONPATH"
        raise ConfigError(
            f"{what} {name} cannot be imported: {faults.summary_of(error)}{advice}."
        ) from None


def _clash(first: Method, second: Method) -> str | None:
    if short_name(type(first)) == short_name(type(second)):
        return "each may run once, also as a part of another."
    if isinstance(first, Replay) and isinstance(second, Replay):
        return "each has a replay, and a run has one. Keep one of them."
    for hook, choice in _REPLAY_HOOKS.items():
        if choice and has_hook(first, hook) and has_hook(second, hook):
            return f"each chooses {choice}. Keep one of them."
    return None


def _refuse_idle_hooks(method: Method) -> None:
    """A hook that is never called would make the run a control under the method's name."""
    kind = type(method)
    if method.told not in TOLD:
        raise _refusal(kind, f"told is {method.told!r}; choose from {', '.join(TOLD)}.")
    if method.task_aware not in (None, "heads", "masks"):
        raise _refusal(kind, f"task_aware is {method.task_aware!r}; choose heads or masks.")
    for hook in ("updates_after_phase", "end_phase", "begin_phase"):
        if has_hook(method, hook) and method.told == "nothing":
            raise _refusal(kind, f'{hook} runs only if the class declares `told = "boundaries"`.')
    has_past = isinstance(method, Replay) and method.past_batch_size > 0
    if has_hook(method, "past_losses") and not has_past:
        raise _refusal(
            kind, "past_losses runs only in a subclass of Replay with a past_batch_size."
        )
    if has_past and method.told == "nothing":
        raise _refusal(kind, 'for a past_batch_size, the class must declare `told = "boundaries"`.')
    own = dict(inspect.getmembers(kind, inspect.isfunction))
    used = {name for function in own.values() for name in _names_in(function.__code__)}
    absent = [hook for hook in _HOOKS if not has_hook(method, hook)]
    for name in own.keys() - used - {*_HOOKS}:
        if name[0] != "_" and (meant := difflib.get_close_matches(name, absent, 1, 0.7)):
            raise _refusal(kind, f"nothing calls {name}, which is no hook. Rename it {meant[0]}?")
    if isinstance(method, Replay) and (idle := {"sample", "draw", "add"} & own.keys() - used):
        advice = "replay_draw chooses what is replayed, and replay_keys what is kept."
        raise _refusal(kind, f"nothing calls {idle.pop()}, which is no hook. {advice}")
    acting = [hook for hook in _HOOKS if hook != "check"]
    if {*acting} <= {*absent} and not (isinstance(method, Replay) or method.needs):
        raise _refusal(kind, f"it has no hook, so it does nothing. Hooks: {', '.join(acting)}.")


def _names_in(code: Any) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if inspect.iscode(each))
    return set(code.co_names).union(*inner)


def _called(method: Method, hook: str, *arguments: Any) -> Any:
    try:
        return getattr(method, hook)(*arguments)
    except ValueError as error:
        raise _refusal(type(method), str(error)) from None
    except Exception as error:
        raise ConfigError(str(faults.fault(method, hook, error))) from None


def _refusal(kind: type[Method], cause: str) -> ConfigError:
    place = "" if kind in BUILT_IN.values() else f" ({faults.place_of(kind)})"
    return ConfigError(f"Method {name_of(kind)}{place}: {cause}")
