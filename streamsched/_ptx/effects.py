"""What kernels may touch and write, going by their PTX. When in doubt, they write.

Addresses are followed through a graph of what may flow into what, whatever the order of the
instructions. All of memory is one node, and each address that is written to flows into another.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import Final

from .._errors import CompileError
from .body import Address, Instruction, Operand, Register, Symbol, flatten, read_body
from .module import Function, Module
from .reach import closure

_MEMORY: Final = "any memory"
_WRITTEN: Final = "any address written"
_RETURNED: Final = "any result"
#: A call through a pointer needs one of these, and could get to anything.
BLIND_CALLS: Final = frozenset({"callprototype", "calltargets"})
_HARMLESS_CALLS: Final = frozenset({"vprintf", "__assertfail", "malloc"})
_LOADS: Final = ("ld.", "ldu.", "ldmatrix.", "wmma.load.", "tex.", "tld4.", "suld.", "prefetch")
_COMPARISONS: Final = ("setp.", "set.", "isspacep.")
_Graph = defaultdict[Hashable, set[Hashable]]


class Effects:
    """Those of one module. One thread uses it."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._graphs: dict[str, _Flows] = {}

    def reach(self, kernel: str) -> set[str] | None:
        """Return all that a kernel's code names, or `None` if it may get to more."""
        seen = closure([kernel], self._module.mentions)
        foreign = seen & self._module.unknown - _HARMLESS_CALLS - {"free"}
        return None if foreign or seen & BLIND_CALLS else seen

    def written_parameters(self, kernel: str) -> tuple[set[int], set[int]]:
        """Return those that it may write through, and those through whose entries it may."""
        flows = self._joined(closure([kernel], self._module.mentions))
        direct, indirect = set(), set()
        for place, one in enumerate(self._module.functions[kernel].parameters):
            start = {(kernel, one.name)}
            if flows.writes(start):
                direct.add(place)
            if flows.writes(flows.loaded_through(start)):
                indirect.add(place)
        return direct, indirect

    def written_globals(self) -> set[str]:
        """Return those that any function may write, or whose address may be left in memory."""
        module = self._module
        flows = self._joined(module.functions)
        backwards: _Graph = defaultdict(set)
        for source, targets in flows.edges.items():
            for target in targets:
                backwards[target].add(source)
        exposed = closure([_WRITTEN, _MEMORY], backwards)
        exposed.update(*(module.mentions[name] for name in module.variables))
        return {
            name
            for name, one in module.variables.items()
            if one.space == "global" and (name in exposed or flows.is_vague)
        }

    def _joined(self, names: Iterable[str]) -> _Flows:
        joined = _Flows()
        for name in self._module.functions.keys() & names:
            if name not in self._graphs:
                self._graphs[name] = _Flows()
                self._graphs[name].read(self._module, self._module.functions[name])
            joined.include(self._graphs[name])
        return joined


class _Flows:
    def __init__(self) -> None:
        self.edges: _Graph = defaultdict(set)
        #: From an address to what is loaded from it.
        self.loads: _Graph = defaultdict(set)
        #: The result and the operands of each subtraction.
        self.differences: list[list[Hashable]] = []
        #: Whether some code could not be read.
        self.is_vague = False

    def include(self, other: _Flows) -> None:
        for ours, theirs in ((self.edges, other.edges), (self.loads, other.loads)):
            for source, targets in theirs.items():
                ours[source] |= targets
        self.differences += other.differences
        self.is_vague |= other.is_vague

    def writes(self, pointers: Iterable[Hashable]) -> bool:
        # The distance between two pointers into one array, as in `out[p - begin]`, points nowhere.
        near = closure(pointers, self.edges, avoiding={_MEMORY})
        distances = {result for result, *parts in self.differences if near.issuperset(parts)}
        return self.is_vague or _WRITTEN in closure(pointers, self.edges, avoiding=distances)

    def loaded_through(self, pointers: Iterable[Hashable]) -> set[Hashable]:
        return {one for node in closure(pointers, self.edges) for one in self.loads.get(node, ())}

    def read(self, module: Module, function: Function) -> None:
        try:
            body = read_body(function)
        except CompileError:
            self.is_vague = True
            return
        self._module, self._name = module, function.name
        own = (*function.results, *function.parameters, *body.variables.values())
        self._parameters = {one.name for one in own if one.space == "param"}
        self._link([(function.name, one.name) for one in function.results], [_RETURNED])
        for instruction in body.instructions:
            self._follow(instruction)
        counts = Counter(self._nodes(one.operands[0] for one in body.instructions if one.operands))
        # A register that is also set elsewhere may hold a pointer then.
        self.differences = [one for one in self.differences if counts[one[0]] == 1]

    def _nodes(self, operands: Iterable[Operand]) -> list[Hashable]:
        return [
            (self._name, one.name)
            if isinstance(one, Register) or one.name in self._parameters
            else one.name
            for one in flatten(operands)
            if not (isinstance(one, Register) and one.type == "pred")
        ]

    def _link(self, sources: Iterable[Hashable], targets: list[Hashable]) -> None:
        if len(targets) > 8:  # Through one node, so that the graph grows no faster than the text.
            hub = object()
            self.edges[hub], targets = set(targets), [hub]
        for source in sources:
            self.edges[source].update(targets)

    def _follow(self, instruction: Instruction) -> None:
        opcode, operands = instruction.opcode, instruction.operands
        if opcode.startswith("call"):
            return self._call(instruction)
        if opcode.startswith(_COMPARISONS):
            return None
        has_result = bool(operands) and not _is_address(operands[0])
        results, given = self._nodes(operands[:has_result]), operands[has_result:]
        addresses = [one for one in given if _is_address(one)]
        values = self._nodes(one for one in given if not _is_address(one))
        if not addresses:
            self._link(values, results)
            # Once a parameter's address is taken, it is memory like any other.
            taken = (one for one in flatten(given) if one.name in self._parameters)
            self._link(self._nodes(taken), [_MEMORY])
            if opcode.startswith("sub.") and len(values) == 2 and results:
                self.differences.append([results[0], *values])
            return None
        first = self._nodes(addresses[:1])
        if ".param" in opcode and any(one.name in self._parameters for one in flatten(addresses)):
            self._link(first, results)
            return self._link(values, first)
        pointers = self._nodes(addresses)
        self._link([_MEMORY], results)
        for pointer in pointers:
            self.loads[pointer].update(results)
        if not opcode.startswith(_LOADS):
            self._link(first if opcode.startswith("cp.") else pointers, [_WRITTEN])
            self._link(values, [_MEMORY])
        return None

    def _call(self, instruction: Instruction) -> None:
        operands = list(instruction.operands)
        results = operands.pop(0) if operands and isinstance(operands[0], tuple) else ()
        target, arguments, *_ = [*operands, (), ()]
        name = target.name if isinstance(target, Symbol) else ""
        callee = self._module.functions.get(name)
        if callee is not None and isinstance(arguments, tuple):
            for at, parameter in enumerate(callee.parameters):
                self._link(self._nodes(arguments[at : at + 1]), [(name, parameter.name)])
            self._link([(name, one.name) for one in callee.results], self._nodes([results]))
        elif name not in _HARMLESS_CALLS:
            self._link([_MEMORY, *self._nodes([arguments])], [_WRITTEN])
            self._link([_MEMORY, _RETURNED], self._nodes([results]))


def _is_address(operand: Operand) -> bool:
    return isinstance(operand[0] if isinstance(operand, tuple) and operand else operand, Address)
