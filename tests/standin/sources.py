"""Finds the source behind an image, by watching the compilers' bindings.

Each image's recipe is kept on disk under its hash, so it is known to other processes too, and
when the image comes from a compile cache. The wrappers change no argument and no result.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .build import cache_folder
from .images import trim


@dataclass
class Unit:
    """One run of a compiler."""

    text: str
    options: list[str] = field(default_factory=list)
    #: The name expressions, by symbol.
    names: dict[str, str] = field(default_factory=dict)


def _path(image: bytes) -> Path:
    return cache_folder() / "sources" / f"{hashlib.sha256(trim(image)).hexdigest()}.json"


def remember(image: bytes, units: Iterable[Unit]) -> None:
    path = _path(bytes(image))
    path.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        json.dump([asdict(unit) for unit in units], file)
    os.replace(file.name, path)


def recall(image: bytes) -> list[Unit]:
    try:
        return [Unit(**fields) for fields in json.loads(_path(bytes(image)).read_text())]
    except FileNotFoundError:
        return []


def _watch(module: Any, name: str, observe: Callable[..., None]) -> None:
    """Call `observe(result, *args)` after each call of a binding that succeeds."""
    original = getattr(module, name)

    @functools.wraps(original)
    def watched(*args: Any, **keywords: Any) -> Any:
        result = original(*args, **keywords)
        if not (isinstance(result, tuple) and result[0]):
            observe(result, *args, *keywords.values())
        return result

    setattr(module, name, watched)


def _text(value: Any) -> str:
    return os.fsdecode(value) if isinstance(value, bytes) else str(value)


def _watch_compiler(api: Any, prefix: str, products: Iterable[str]) -> None:
    # Each program's text and name expressions. An entry belongs to the thread that compiles it.
    programs: dict[int, tuple[str, list[Any]]] = {}

    def call(name: str, *args: Any) -> Any:
        return getattr(api, prefix + name)(*args)

    def created(result: Any, source: Any, *_: Any) -> None:
        programs[int(result[1])] = _text(source), []

    def named(_: Any, program: Any, expression: Any) -> None:
        programs[int(program)][1].append(expression)

    def compiled(_: Any, program: Any, count: int, options: Any) -> None:
        text, expressions = programs.pop(int(program))
        flags = [_text(option) for option in options] if count else []
        names = {_text(call("GetLoweredName", program, e)[1]): _text(e) for e in expressions}
        units = [Unit(text, flags, names), *_linked_bitcode(flags)]
        for product in products:
            status, size = call(f"Get{product}Size", program)
            if not status and size > 1:
                image = bytearray(size)
                call(f"Get{product}", program, image)
                remember(image, units)

    _watch(api, f"{prefix}CreateProgram", created)
    _watch(api, f"{prefix}AddNameExpression", named)
    _watch(api, f"{prefix}CompileProgram", compiled)


def _linked_bitcode(options: list[str]) -> Iterator[Unit]:
    for option, path in zip(options, options[2:], strict=False):
        if option == "-mlink-bitcode-file":
            yield from recall(Path(path).read_bytes())


@functools.cache
def watch_cuda() -> None:
    from cuda.bindings import nvjitlink, nvrtc

    _watch_compiler(nvrtc, "nvrtc", ("CUBIN", "PTX"))
    links: dict[int, list[Unit]] = {}
    _watch(nvjitlink, "create", lambda link, *_: links.update({link: []}))
    _watch(nvjitlink, "add_data", lambda _, link, kind, data, *__: links[link].extend(recall(data)))
    _watch(nvjitlink, "get_linked_cubin", lambda _, link, cubin: remember(cubin, links[link]))


def watch_cuda_core() -> None:
    """`cuda.core` reaches NVRTC from C, so its `Program` gives way to a subclass."""
    import cuda.core

    class Program(cuda.core.Program):
        def __init__(self, code: Any, code_type: str, options: Any = None) -> None:
            super().__init__(code, code_type, options)
            self._recipe = code, code_type, options

        def compile(self, target_type: str, *args: Any, **keywords: Any) -> Any:
            result = super().compile(target_type, *args, **keywords)
            code, code_type, options = self._recipe
            if code_type == "c++":
                flags = [_text(flag) for flag in options.as_bytes("nvrtc")] if options else []
                names = {_text(symbol): _text(e) for e, symbol in result.symbol_mapping.items()}
                remember(result.code, [Unit(code, flags, names)])
            return result

    cuda.core.Program = Program


@functools.cache
def watch_hip() -> None:
    from rocm.bindings import hiprtc

    _watch_compiler(hiprtc, "hiprtc", ("Code", "Bitcode"))


#: Triton's source and metadata, by image. Only this process knows them.
_triton_kernels: dict[bytes, tuple[Any, dict[str, Any]]] = {}


def recall_triton(image: bytes) -> tuple[Any, dict[str, Any]] | None:
    return _triton_kernels.get(trim(image))


@functools.cache
def watch_triton() -> None:
    """Triton is slow to import, so this waits until one of its kernels is launched."""
    from streamsched import _scheduler

    def compiled(src: Any, metadata: Any, metadata_group: dict[str, str], **_: Any) -> None:
        (path,) = (one for one in metadata_group.values() if one.endswith((".cubin", ".hsaco")))
        _triton_kernels[trim(Path(path).read_bytes())] = src, metadata

    def listen(*_: Any) -> None:
        sys.modules["triton"].knobs.compilation.listener = compiled

    _watch(_scheduler, "adopt", listen)
