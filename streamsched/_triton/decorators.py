"""`@triton.autotune` and `@triton.heuristics`: the keywords that they add to a launch."""

from __future__ import annotations

import copy
import threading
from collections.abc import Hashable
from typing import Any

from triton.runtime.autotuner import Autotuner, Heuristics

from .._arrays import Array
from .._runtime import DeviceState
from .compiler import jit_function
from .recipes import not_a_kernel
from .shown import Tensor, Varying, for_decorators, original


class Choice:
    """The configurations that are left for one value of a tuner's key. Its lock guards tuning."""

    def __init__(self, tuner: Any, configs: list[Any]) -> None:
        self._tuner = tuner
        self.configs = configs
        self.tuning = threading.Lock()
        #: The parameters whose arrays the first launch zeroes.
        self.zeroed: tuple[str, ...] = tuple(tuner.reset_to_zero) if len(tuner.configs) > 1 else ()

    def settle(self, config: Any) -> None:
        self.configs = [config]
        self._tuner.best_config = config


class Decorators:
    """Those around one function, with what has been tuned on one scheduler."""

    def __init__(self, kernel: Any) -> None:
        self._layers = []
        while isinstance(kernel, Autotuner | Heuristics):
            self._layers.append(kernel)
            kernel = kernel.fn
        self.fn = jit_function(kernel)
        if self.fn is None or self.fn.is_gluon():
            raise not_a_kernel(kernel)
        tuners = [layer for layer in self._layers if isinstance(layer, Autotuner)]
        if len(tuners) > 1:
            raise TypeError(f"{self.fn.__name__} has two @triton.autotune decorators; merge them")
        if kernel.pre_run_hooks or any(one.pre_hook for tuner in tuners for one in tuner.configs):
            raise TypeError(
                f"{self.fn.__name__} has a hook that must run before each launch, on tensors; "
                f"remove it, and submit its work first, as with sched.fill"
            )
        #: The parameters whose values select a configuration.
        self.keys: list[str] = [key for tuner in tuners for key in tuner.keys]
        self.has_heuristics = len(tuners) < len(self._layers)
        self._choices: dict[Hashable, Choice] = {}

    def expand(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], state: DeviceState
    ) -> tuple[list[tuple[Any, dict[str, Any]]], Choice | None]:
        """Return each configuration that may be the one, with all the keywords for it."""
        found: list[tuple[Any, dict[str, Any]]] = [(None, kwargs.copy())]
        choice = None
        positional = dict(zip(self.fn.arg_names, map(for_decorators, args), strict=False))
        for layer in self._layers:
            if isinstance(layer, Heuristics):
                for _, keywords in found:
                    named = positional | _shown(keywords)
                    for name, heuristic in layer.values.items():
                        named[name] = heuristic(named)
                        keywords[name] = original(named[name])
            else:
                ((_, keywords),) = found
                choice = self._choice(layer, positional, keywords, state)
                found = [(config, self._with(config, keywords)) for config in choice.configs]
        return found, choice

    def _choice(
        self, tuner: Any, positional: dict[str, Any], kwargs: dict[str, Any], state: DeviceState
    ) -> Choice:
        keywords = _shown(kwargs)
        named = positional | keywords
        arrays = [one.array for one in named.values() if type(one) is Tensor]
        home = next((one._state for one in arrays if isinstance(one, Array)), state)
        values = [_as_key(named.get(name)) for name in tuner.keys]
        key = home, *values, *[array.dtype for array in arrays]
        if (choice := self._choices.get(key)) is None:
            configs = tuner.configs
            if len(configs) > 1:
                pruner = copy.copy(tuner)  # It reads the arguments from itself.
                pruner.nargs = {name: _usual(one) for name, one in positional.items()}
                configs = pruner.prune_configs({name: _usual(keywords[name]) for name in keywords})
            choice = self._choices.setdefault(key, Choice(tuner, list(configs)))
            if len(configs) == 1:
                choice.settle(configs[0])
        return choice

    def _with(self, config: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        added: dict[str, Any] = config.all_kwargs()
        if twice := kwargs.keys() & added.keys():
            names = ", ".join(sorted(twice))
            raise TypeError(f"{self.fn.__name__}: @triton.autotune sets {names}, so kwargs= cannot")
        return kwargs | added


def _shown(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: for_decorators(value) for name, value in kwargs.items()}


def _usual(shown: Any) -> Any:
    """A graph is tuned for its parameters' defaults."""
    return shown.given.default if type(shown) is Varying else shown


def _as_key(shown: Any) -> Any:
    if isinstance(shown, tuple):
        return tuple(map(_as_key, shown))
    return shown.shape if type(shown) is Tensor else _usual(shown)
