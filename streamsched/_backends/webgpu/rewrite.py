"""Turns the user's WGSL into what is run. Each line stays where it was."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from .wgsl import Declaration, Layout, Shader, closer

#: Starts each name that is added.
_OURS: Final = "streamsched_"


class Edit(NamedTuple):
    start: int
    stop: int
    text: str


def apply(text: str, edits: list[Edit]) -> str:
    parts, at = [], 0
    for start, stop, new in sorted(edits):
        parts += [text[at:start], new, "\n" * text.count("\n", start, stop)]
        at = stop
    return "".join([*parts, text[at:]])


def renumber(numbers: Mapping[Declaration, int]) -> Iterator[Edit]:
    """Move all bindings to one group."""
    for variable, number in numbers.items():
        for name, value in (("group", 0), ("binding", number)):
            tokens = variable.attributes[name]
            yield Edit(tokens[0].start, tokens[-1].stop, str(value))


def make_writable(shader: Shader) -> Iterator[Edit]:
    """Arrays of one pool share a buffer, which WebGPU will not bind both ways at once."""
    tokens = shader.tokens
    for at in range(2, len(tokens)):
        if tokens[at].text == "storage" and tokens[at - 2].text in ("var", "ptr"):
            end = closer(tokens, at - 1)
            last = tokens[end - 1 - (tokens[end - 1].text == ",")]
            if last.text == "read":
                yield Edit(last.start, last.stop, "read_write")
            elif last.text != "read_write":
                yield Edit(last.stop, last.stop, ", read_write")


def clear_workgroup(
    shader: Shader, entry: Declaration, variables: Mapping[str, Layout], threads: int
) -> Iterator[Edit]:
    """WGSL promises that workgroup memory starts as zeros, and wgpu's C library leaves that out."""
    if not variables:
        return
    thread = _thread_index(shader, entry.members)
    if thread is None:
        thread, after = f"{_OURS}thread", entry.type[0].stop
        yield Edit(after, after, f"@builtin(local_invocation_index) {thread}: u32, ")
    # In a function of its own, where no parameter of the user's can hide a name.
    body = " ".join(_zero(name, layout, 0, threads) for name, layout in variables.items())
    end, after = len(shader.source.text), entry.value[0].stop
    yield Edit(end, end, f"fn {_OURS}clear({_OURS}thread: u32) {{ {body} workgroupBarrier(); }}\n")
    yield Edit(after, after, f" {_OURS}clear({thread});")


def add_rehearsal(shader: Shader, entry: Declaration, binding: int) -> Iterator[Edit]:
    """Unless a further binding holds 0, have the kernel set that to 2 and do nothing else."""
    flag, end, after = f"{_OURS}rehearsal", len(shader.source.text), entry.value[0].stop
    yield Edit(end, end, f"@group(0) @binding({binding}) var<storage, read_write> {flag}: u32;\n")
    yield Edit(after, after, f" if {flag} != 0 {{ {flag} = 2; return; }}")


def _thread_index(shader: Shader, members: list[Declaration]) -> str | None:
    """Return how an entry point's parameters spell it. A built-in can be asked for only once."""
    for member in members:
        builtin = member.attributes.get("builtin")
        if builtin and builtin[0].text == "local_invocation_index":
            return member.name.text
        struct = shader.declarations.get(member.type[0].text)
        while struct and struct.keyword == "alias":
            struct = shader.declarations.get(struct.value[0].text)
        if struct and (inner := _thread_index(shader, struct.members)):
            return f"{member.name.text}.{inner}"
    return None


def _zero(path: str, layout: Layout, depth: int, threads: int) -> str:
    """The threads share out the outermost arrays. The first does whatever is in none."""
    if layout.fields:
        return " ".join(_zero(f"{path}.{name}", one, depth, threads) for name, one in layout.fields)
    if layout.element:
        at, length = f"{_OURS}{depth}", layout.size // layout.element.stride
        first, step = ("0u", 1) if depth else (f"{_OURS}thread", threads)
        inner = _zero(f"{path}[{at}]", layout.element, depth + 1, threads)
        return f"for (var {at} = {first}; {at} < {length}; {at} += {step}) {{ {inner} }}"
    store = f"atomicStore(&{path}, 0);" if layout.name == "atomic" else f"{path} = {layout.name}();"
    return store if depth else f"if {_OURS}thread == 0 {{ {store} }}"
