"""What one kernel reaches, and where each name in that code lies."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from ...._compile import demangle
from ...._errors import CompileError
from ...._ptx import (
    BLIND_CALLS,
    Function,
    Module,
    Operand,
    Symbol,
    Variable,
    closure,
    lay_out,
    read_body,
)
from ..variables import Variables
from .op import Unsupported
from .threads import RESERVED_SHARED, SPECIAL

_MAX_INSTRUCTIONS: Final = 200_000
_MAX_STATIC_SHARED: Final = 48 << 10
_MAX_LOCALS: Final = 512 << 10
_MAX_PARAMETERS: Final = 32 << 10
#: Checks have no more bits for them, and further lines share the last.
_MAX_SITES: Final = 1 << 14


class Symbols:
    def __init__(self, module: Module, variables: Variables, kernel: Function, prefix: str) -> None:
        self._module, self._variables = module, variables
        #: Every word of its code.
        self.seen = closure([kernel.name], module.mentions)
        if self.seen & BLIND_CALLS:
            self.seen = closure([kernel.name, *variables.pointed_to], module.mentions)
        named = (one for name, one in module.functions.items() if name in self.seen)
        #: The kernel comes first.
        self.functions = [kernel, *(one for one in named if not one.is_kernel)]
        count = sum(one.text.count(";") for one in self.functions)
        _require(count, _MAX_INSTRUCTIONS, "instructions")
        self.c_names = {one.name: f"{prefix}_{at}" for at, one in enumerate(self.functions)}
        self.bodies = {one.name: read_body(one) for one in self.functions}
        self.parameter_bytes = lay_out(kernel.parameters)[1]
        _require(self.parameter_bytes, _MAX_PARAMETERS, "bytes of parameters")
        self.local_bytes: dict[str, int] = {}
        self._own = {one.name: dict(self._own_symbols(one)) for one in self.functions}
        self._lay_out_shared()
        #: The numbers of the source lines that its messages may name.
        self.sites: dict[str, int] = {}

    def find(self, function: str, name: str) -> tuple[str, str]:
        """Return a name's state space, and its address or value in C."""
        if name in self._own[function]:
            return self._own[function][name]
        if offset := self._shared.get(f"{function} {name}") or self._shared.get(name):
            return "shared", f"{offset}"
        if name in self._variables.offsets:
            return "global", f"(u64)G + {self._variables.offsets[name]}"
        if name in self._variables.functions:
            return "code", f"{self._variables.functions[name]}"
        if name in SPECIAL:
            return "special", SPECIAL[name]
        raise _missing(name)

    def site(self, place: str) -> int:
        has_room = place in self.sites or len(self.sites) < _MAX_SITES - 1
        return self.sites.setdefault(place if has_room else "?", len(self.sites))

    def callees(self, target: Operand) -> dict[str, str]:
        """Return the functions that a call may go to, with their names in C."""
        called = dict(list(self.c_names.items())[1:])
        if not isinstance(target, Symbol):
            return {name: called[name] for name in called if name in self._variables.pointed_to}
        if target.name not in called:
            raise _missing(target.name)
        return {target.name: called[target.name]}

    def _own_symbols(self, function: Function) -> Iterator[tuple[str, tuple[str, str]]]:
        if any(one.space != "param" for one in (*function.results, *function.parameters)):
            raise CompileError(
                f"{function.name} takes registers; the CPU device passes only .param"
            )
        declared = self.bodies[function.name].variables.values()
        # Locals come last, so that a check sees an overrun.
        own = [one for space in ("param", "local") for one in declared if one.space == space]
        offsets, self.local_bytes[function.name] = lay_out(own)
        _require(self.local_bytes[function.name], _MAX_LOCALS, "bytes of locals")
        yield from ((one.name, (one.space, f"(u64)L + {offsets[one.name]}")) for one in own)
        for at, (name, offset) in enumerate(lay_out(function.parameters)[0].items(), 1):
            yield name, ("param", f"(u64)P + {offset}" if function.is_kernel else f"A[{at}]")
        yield from ((one.name, ("param", "A[0]")) for one in function.results[:1])

    def _lay_out_shared(self) -> None:
        found: list[Variable] = [
            one for one in self._module.variables.values() if one.name in self.seen
        ]
        for name, body in self.bodies.items():
            found += (one._replace(name=f"{name} {one.name}") for one in body.variables.values())
        sized = [one for one in found if one.space == "shared" and one.size]
        dynamic = [one.name for one in found if one.space == "shared" and not one.size]
        self.shared_bytes, self.has_dynamic_shared = lay_out(sized)[1], bool(dynamic)
        what = "bytes of static __shared__ memory; use extern __shared__ for more"
        _require(self.shared_bytes, _MAX_STATIC_SHARED, what)
        # As on a GPU, an array of any type may be read as vectors.
        padded = (
            one._replace(alignment=max(one.alignment, 16 if one.size >= 16 else 1)) for one in sized
        )
        self._shared, end = lay_out(padded, RESERVED_SHARED)
        _require(end, 60 << 10, what)
        #: Where the static part ends.
        self.shared_end = end + -end % (128 if dynamic else 1)
        self._shared |= dict.fromkeys(dynamic, self.shared_end)


def _require(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise CompileError(f"it has {count:,}, past the limit of {limit:,} {what}")


def _missing(name: str) -> Exception:
    if name.startswith("%"):
        return Unsupported(f"register {name}")
    if "cudaLaunchDevice" in name or "cudaGetParameterBuffer" in name:
        return Unsupported("launches from a kernel")
    return CompileError(
        f"{demangle(name)} is not defined; pass the source that defines it in link="
    )
