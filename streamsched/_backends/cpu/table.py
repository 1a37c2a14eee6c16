"""Works out what each requested kernel uses, and writes the table that describes the kernels."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ..._compile import closure
from ..._errors import CompileError
from .translate import Definition, Mode, Unit

_WAITS = re.compile(
    r"__(sync|shfl|ballot|any|all|uni|match|reduce|nanosleep)\w*|clock(64)?|this_(grid|thread\w*)"
)
_NEEDS_LOCKSTEP = frozenset(
    {"volatile", "add_volatile", "add_volatile_t", "add_cv", "add_cv_t"}
    | {"__activemask", "coalesced_threads"}
)


@dataclass(frozen=True)
class Request:
    """A kernel that was asked for."""

    name: str
    #: Its name with macros expanded.
    expression: str
    #: And without namespaces or template arguments.
    bare: str
    #: The definitions that it names, and those that they do.
    used: list[Definition]
    #: Those, or all of them if it may call a function without naming it.
    reached: list[Definition]
    #: Whether other code may call it as a function.
    is_called: bool

    @property
    def globals(self) -> list[str]:
        return [name for each in self.reached for name in each.globals]

    @property
    def calls_blindly(self) -> bool:
        return self.reached is not self.used

    @property
    def code(self) -> list[Definition]:
        """What it may run, which leaves out the other kernels."""
        return [*self.used, *(each for each in self.reached if not each.kernel)]

    @property
    def casts_pointers(self) -> bool:
        return any(each.casts_pointers for each in self.code)

    @property
    def may_spin(self) -> bool:
        return any(each.may_spin for each in self.used)

    @property
    def has_phases(self) -> bool:
        """Whether it waits only at barriers that phases.py can cut it at."""
        arguments = self.expression.partition("<")[2]
        if self.may_spin or self.calls_blindly or self.is_called or re.search("[&[:]", arguments):
            return False
        return all(
            not each.holds_addresses
            and each.has_phases == bool(each.kernel)
            and _waits(each) == ({"__syncthreads"} if each.kernel else set())
            for each in self.used
        )

    @property
    def needs_lockstep(self) -> bool:
        mentions = [re.findall(r"\w+", self.expression), *(each.mentions for each in self.code)]
        return not all(map(_NEEDS_LOCKSTEP.isdisjoint, mentions))


def _waits(definition: Definition) -> set[str]:
    return set(filter(_WAITS.fullmatch, definition.mentions))


def find_kernels(units: Sequence[Unit], names: Sequence[str]) -> list[Request]:
    """With no `names`, find every kernel that is not a template."""
    definitions = [definition for unit in units for definition in unit.definitions]
    kernels = {each.kernel: each for each in units[0].definitions if each.kernel}
    expressions = units[0].requests
    if not names:
        names = expressions = [name for name, each in kernels.items() if not each.is_template]
    requests = []
    for name, expression in zip(names, expressions, strict=False):
        head, _, arguments = expression.partition("<")
        bare = head.rpartition("::")[2].strip()
        if not any(bare in each.names for each in kernels.values()):
            raise CompileError(
                f"the source defines no __global__ function named {name}; "
                f"its kernels are: {', '.join(kernels) or 'none'}"
            )
        used = _reachable(bare, re.findall(r"\w+", arguments), definitions)
        reached = definitions if any(each.calls_blindly for each in used) else used
        callers = (each for each in definitions if each.has_body and bare not in each.names)
        is_called = any(bare in each.mentions for each in callers)
        requests.append(Request(name, expression, bare, used, reached, is_called))
    return requests


def _reachable(name: str, arguments: list[str], definitions: list[Definition]) -> list[Definition]:
    """Return what a kernel may use, going by names alone. Any operator may be used."""
    candidates = [each for each in definitions if not each.kernel or name in each.names]
    mentions: defaultdict[str, set[str]] = defaultdict(set)
    for each in candidates:
        for declared in each.names or [name]:
            mentions[declared] |= each.mentions
    found = closure([name, *arguments], mentions)
    return [each for each in candidates if not each.names or not found.isdisjoint(each.names)]


def plan_libraries(requests: Sequence[Request]) -> Iterator[tuple[Mode, set[int]]]:
    """Yield how to build each library, and which of the kernels it holds."""
    slow = _in_lockstep(requests)
    fast = set(range(len(requests))) - slow
    for lockstep, chosen in ((False, fast), (True, slow)):
        if chosen or not (lockstep or requests):
            # Only a cast can misalign a pointer, and the checks keep loops from being vectorised.
            casting = {requests[i].bare for i in chosen if requests[i].casts_pointers}
            spared = {requests[i].bare for i in chosen} - casting if casting else set()
            whole = {requests[i].bare for i in chosen if lockstep or not requests[i].has_phases}
            phased = {requests[i].bare for i in chosen} - whole
            yield Mode(lockstep, bool(casting), frozenset(spared), frozenset(phased)), chosen


def _in_lockstep(requests: Sequence[Request]) -> set[int]:
    """Return which kernels go into the slow library that runs warps in lockstep.

    Each library has its own globals and functions, so kernels that may share one stay together.
    """
    shares = [{*each.globals, *["*"] * each.calls_blindly} for each in requests]
    links: defaultdict[str, set[str]] = defaultdict(set)
    for index, names in enumerate(shares):
        links[str(index)] = names
        for name in names:
            links[name].add(str(index))
    found = closure((str(i) for i, each in enumerate(requests) if each.needs_lockstep), links)
    return {index for index in range(len(requests)) if str(index) in found}


def write_table(
    requests: Sequence[Request], chosen: Collection[int], mode: Mode, *, look: bool
) -> str:
    """Return the C++ that defines `streamsched_describe`. The rows not chosen are empty."""
    lists, rows = [], []
    for index, request in enumerate(requests):
        if index not in chosen:
            rows.append("{},")
            continue
        used, expression = request.used, request.expression
        shared = "".join(f"{number}, " for each in used for number in each.shared)
        may_spin = mode.lockstep or request.may_spin
        shape = "fibers" if may_spin or any(map(_waits, used)) else "loop"
        shape = "phases" if request.bare in mode.phased else shape
        counter = "int" if any(each.signed_index for each in used) else "unsigned"
        lists.append(f"const unsigned streamsched_shared_of_{index}[] = {{{shared}0}};")
        rows.append(
            f"::streamsched::EntryOf<(&{expression})>::kernel<"
            f"::streamsched::Shape::{shape}, {counter}>("
            f"{json.dumps(request.name, ensure_ascii=False)}, streamsched_shared_of_{index}, "
            f'{int(may_spin)}, "{" ".join(request.globals)}", streamsched_probe<{index}, '
            f"streamsched_traits::Describe<decltype(&{expression}), {int(look)}>::type>),"
        )
    return "\n".join(
        [
            '\n#line 1 "<kernel names>"',
            *lists,
            "static const streamsched_kernel* streamsched_kernels() {",
            "static const streamsched_kernel streamsched_table[] = {",
            *rows,
            "{}}; return streamsched_table; }",
            "const streamsched_module* streamsched_describe() {",
            "static const streamsched_module module = "
            f"{{{len(rows)}, streamsched_kernels(), ::streamsched::symbols}};",
            "return &module; }",
        ]
    )
