"""One instruction while it is translated: its modifiers, its operands as C, and what it becomes.

The C can count on the block `B`, the warp `W`, the `lane`, the kernel's parameters `P`,
shared memory `S`, the module's globals `G`, the function's frame `F` and its locals `L`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple

from ...._ptx import BITS, Address, Instruction, Operand, Real, Register, Symbol

Handler = Callable[["Op"], None]
#: By the first word of the opcode. The modules beside this one fill it.
HANDLERS: Final[dict[str, Handler]] = {}
ROUNDINGS: Final = {"rn": "NEAREST", "rz": "TO_ZERO", "rm": "DOWN", "rp": "UP", "rna": "AWAY"}
#: The bits of exponent and of mantissa.
NARROW: Final = {"f16": (5, 10), "bf16": (8, 7), "tf32": (8, 10), "e4m3": (4, 3), "e5m2": (5, 2)}
#: Stands where `p` is a plain access's address. In a loop that may spin, it joins the footprint.
PLAIN: Final = "/* plain */"
THREAD: Final = "W->first_thread + lane"

_TYPES: Final = {*BITS, "e4m3", "e5m2", "s4", "u4", "s2", "u2", "b1"}


class Unsupported(Exception):
    """Says what is missing, unless that is the instruction as a whole."""


def handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


class Access(NamedTuple):
    """What a statement does to memory that other threads may touch."""

    writes: bool
    space: str
    volatile: bool = False
    #: Whether a loop around it may be waiting for another thread.
    polls: bool = False


class Transfer(NamedTuple):
    """A plain load or store, in the parts from which to make it for neighbouring lanes at once."""

    #: The register that varies, the C for the host's address, and its bytes for each unit of that.
    base: str
    origin: str
    scale: int
    offset: int
    size: int
    #: It goes through `p`.
    text: str


@dataclass(eq=False, slots=True)
class Statement:
    text: str = ""
    uses: set[str] = field(default_factory=set)
    defines: set[str] = field(default_factory=set)
    label: str = ""
    #: The labels that it may jump to, one for each `@`, and whether it may go on to the next.
    targets: tuple[str, ...] = ()
    falls: bool = True
    #: The state in which its thread waits after the text, or `CALLEE` if that is inside a call.
    wait: str = ""
    #: What it may call.
    callees: tuple[str, ...] = ()
    access: Access | None = None
    transfer: Transfer | None = None
    #: Its opcode, with the names in C of its registers, and its integers.
    form: tuple[str | int, ...] = ()
    #: Whether it does more than set registers.
    has_effects: bool = False
    #: A predicate register that it depends on, with a `!` if that is negated.
    guard: str = ""
    #: What its thread leaves in the warp before it waits: each place, and the value.
    posts: Sequence[tuple[str, str]] = ()

    @property
    def varies(self) -> bool:
        """Whether it reads what is a lane's own, besides its registers."""
        return re.search(r"\b(lane|L|W)\b", self.text) is not None

    def spelt(self) -> str:
        parts = itertools.zip_longest(self.text.split("@"), self.targets, fillvalue="")
        text = "".join(itertools.chain(*parts))
        text = f"if ({self.guard}) {{ {text} }}" if self.guard else text
        return f"{self.label}:; {text}" if self.label else text


@dataclass
class Context:
    """What the instructions of one function share."""

    #: By each name that is no register: its state space, and its address or value in C.
    symbols: Callable[[str], tuple[str, str]]
    #: Numbers a source line.
    site: Callable[[str], int]
    #: The functions that a call may go to, by their names in C.
    callees: Callable[[Operand], dict[str, str]]
    targets: dict[str, tuple[Operand, ...]]
    is_kernel: bool
    checked: bool
    #: The registers that floating-point arithmetic sets, whatever they were declared as.
    floats: set[str]
    #: The registers that anything reads, that lead to a branch, and that only a select reads.
    read: set[str]
    deciding: set[str]
    selected: set[str]
    #: The C names of registers and labels, and the C types of registers.
    names: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    narrowest_store: int = 16
    accesses: Iterator[int] = field(default_factory=itertools.count)

    @property
    def suspend(self) -> str:
        """The C that stops a thread. If it has left no reason to wait, it has exited."""
        return "continue;" if self.is_kernel else "return 1;"

    def name(self, prefix: Literal["r", "l"], name: str) -> str:
        return self.names.setdefault(prefix + name, f"{prefix}{len(self.names)}")

    def new_label(self) -> str:
        return self.name("l", f" {len(self.names)}")

    def register(self, register: Register) -> tuple[str, str]:
        """Return its name and type in C."""
        if (name := self.name("r", register.name)) not in self.types:
            kind = register.type
            if kind not in ("pred", "f32", "f64"):
                kind = f"{'f' if register.name in self.floats else 'u'}{BITS[kind]}"
            self.types[name] = kind
        return name, self.types[name]


def bits_of(kind: str) -> int:
    return 32 if kind == "pred" else BITS.get(kind) or (8 if kind[0] == "e" else int(kind[1:]))


def is_float(kind: str) -> bool:
    return kind[0] in "fte" or kind.startswith("bf")


def c_type(kind: str) -> str:
    """Return the type in which values of a PTX type are computed on."""
    return "f32" if kind in NARROW else kind.replace("b", "u")


class Op:
    """A handler takes each modifier that it heeds. One that is left over is refused."""

    def __init__(self, instruction: Instruction, context: Context) -> None:
        self.instruction, self.context = instruction, context
        self.operands = instruction.operands
        self.name, *words = instruction.opcode.split(".")
        self.types = [word for word in words if word in _TYPES]
        self.modifiers = [word for word in words if word not in _TYPES]
        self.statements: list[Statement] = []
        #: The types whose subnormal values count as zeros.
        self.flushes: Sequence[str] = ()
        self._open = Statement()

    @property
    def type(self) -> str:
        return self.types[-1]

    @property
    def site(self) -> int:
        return self.context.site(self.instruction.place)

    def take(self, *words: str) -> str:
        """Take the first modifier that is one of these."""
        found = next((one for one in self.modifiers if one in words), "")
        if found:
            self.modifiers.remove(found)
        return found

    def take_like(self, pattern: str) -> list[str]:
        found = [one for one in self.modifiers if re.fullmatch(pattern, one)]
        self.modifiers = [one for one in self.modifiers if one not in found]
        return found

    def heed_ftz(self, *kinds: str) -> None:
        self.flushes = (kinds or ("f16", "bf16", "f32", "f64")) if self.take("ftz") else ()

    def each(self, place: int) -> tuple[Operand, ...]:
        """Return the members of an operand, which may be alone."""
        operand = self.operands[place]
        return operand if isinstance(operand, tuple) else (operand,)

    # Reading

    def get(self, operand: Operand, kind: str) -> str:
        """Return a value, as `c_type(kind)`."""
        if isinstance(operand, int) and is_float(kind):
            return f"(({c_type(kind)}){operand}ll)"
        if isinstance(operand, Real) and is_float(kind):
            value = f"(({c_type(kind)})from_{operand.type}({operand.bits}ull))"
        elif kind in NARROW:
            return self.widen(self.bits(operand), kind)
        elif isinstance(operand, Register) and self.context.register(operand)[1] == kind:
            value = self._use(operand)
        elif is_float(kind):
            value = f"from_{kind}({self.bits(operand)})"
        else:
            return (
                f"({self.bits(operand)} != 0)"
                if kind == "pred"
                else f"(({c_type(kind)}){self.bits(operand)})"
            )
        return f"flush_{kind}({value})" if kind in self.flushes else value

    def values(self, *kinds: str, start: int = 1) -> list[str]:
        """Return all the operands from one on, which must be as many as these types."""
        return [self.get(*pair) for pair in zip(self.operands[start:], kinds, strict=True)]

    def bits(self, operand: Operand) -> str:
        if isinstance(operand, Register):
            kind = self.context.register(operand)[1]
            return f"bits_{kind}({self._use(operand)})" if is_float(kind) else self._use(operand)
        if isinstance(operand, Symbol):
            return f"({self.context.symbols(operand.name)[1]} + {self.bits(operand.offset)})"
        if isinstance(operand, int | Real):
            return f"{(operand if isinstance(operand, int) else operand.bits) % 2**64}ull"
        raise Unsupported

    def widen(self, bits: str, kind: str) -> str:
        return f"from_{kind}({f'flush_{kind}({bits})' if kind in self.flushes else bits})"

    def lanes(self, operand: Operand, kind: str) -> Iterator[str]:
        """Yield the values in an operand, which are two if its type is a pair."""
        one = kind.removesuffix("x2")
        if one == kind:
            yield self.get(operand, kind)
        else:
            for shift in (0, bits_of(one)):
                yield self.widen(f"{self.bits(operand)} >> {shift}", one)

    def pointer(self, operand: Operand, space: str) -> str:
        """Return C that declares `p`, a host's address, and the parts of its last bits."""
        if not isinstance(operand, Address):
            raise Unsupported
        if isinstance(operand.base, Symbol):
            space = self.context.symbols(operand.base.name)[0]
        base, offset = self.bits(operand.base), self.bits(operand.offset)
        # Spelt so, accesses at steps from one register share one test of its alignment.
        low = f"u32 low = {base}, skew = {operand.offset % 16};"
        if space == "shared":
            return f"char* p = S + (s32){base} + (s32){offset}; {low}"
        if isinstance(operand.base, Register) and BITS[operand.base.type] != 64:
            raise Unsupported("32-bit addresses")
        return f"char* p = (char*){base} + (s64){offset}; {low}"

    def _use(self, register: Register) -> str:
        name = self.context.register(register)[0]
        self._open.uses.add(name)
        return f"(!{name})" if register.negated else name

    # Writing

    def narrow(self, value: str, kind: str, rounding: str = "rn", finite: bool = False) -> str:
        """Return the bits of a value in a narrow type."""
        exponent, mantissa = NARROW[kind]
        mode = ROUNDINGS[rounding]
        bits = f"streamsched_narrow({value}, {exponent}, {mantissa}, {mode}, {finite:d})"
        return (
            f"flush_{kind}({bits})"
            if kind in self.flushes
            else f"{bits} << {13 * (kind == 'tf32')}"
        )

    def assign(self, operand: Operand, kind: str, value: str) -> str:
        """Return C that sets a register. A wider register is extended as the type says."""
        if operand == Symbol("_"):
            return ""
        if not isinstance(operand, Register) or kind in NARROW:
            raise Unsupported
        name, own = self.context.register(operand)
        self._open.defines.add(name)
        value = f"flush_{kind}({value})" if kind in self.flushes else f"({c_type(kind)})({value})"
        if own != kind:
            value = f"bits_{kind}({value})" if is_float(kind) else value
            value = f"from_{own}({value})" if is_float(own) else value
        return f"{name} = {value}{' & 1' * (kind == 'pred')};"

    def set(self, kind: str, value: str) -> None:
        """Emit the instruction's one result."""
        self.emit(self.assign(self.operands[0], kind, value))

    def set_lanes(
        self, kind: str, values: Sequence[str], rounding: str = "rn", finite: bool = False
    ) -> None:
        """Like `set`, for any floating-point type."""
        if (one := kind.removesuffix("x2")) not in NARROW:
            return self.set(kind, *values)
        parts = (
            f"({self.narrow(value, one, rounding, finite)}) << {at * bits_of(one)}"
            for at, value in enumerate(values)
        )
        return self.set(f"u{bits_of(kind)}", " | ".join(parts))

    def emit(self, text: str) -> Statement:
        """Close a statement. It reads its registers before it sets any."""
        statement, self._open = self._open, Statement()
        statement.text = text
        self.statements.append(statement)
        return statement

    def act(self, text: str) -> Statement:
        """Like `emit`, for a statement that has effects."""
        statement = self.emit(text)
        statement.has_effects = True
        return statement

    def wait(self, state: str, what: str, mask: str = "", slots: Sequence[str] = ()) -> None:
        statement = self.emit("")
        places = "W->what[lane]", "W->mask[lane]", *map(slot, range(len(slots)))
        statement.posts = [
            pair for pair in zip(places, (what, mask, *slots), strict=True) if pair[1]
        ]
        statement.wait = state

    def label(self, operand: Operand) -> str:
        if not isinstance(operand, Symbol):
            raise Unsupported
        return self.context.name("l", operand.name)


def slot(number: int) -> str:
    return f"W->slots[{number}][lane]"
