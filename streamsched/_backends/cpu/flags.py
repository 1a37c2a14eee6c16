"""The flags that make a host compiler treat a kernel as a GPU's compiler does."""

from __future__ import annotations

import sys

from .toolchain import Compiler
from .translate import Mode

# Where C++ leaves a result undefined, a GPU's compiler mostly does the plain thing, and kernels
# have come to lean on that. A host's compiler would assume that it never happens.
_COMMON = (
    "-g0", "-nostdinc", "-fsigned-char", "-fno-strict-aliasing", "-fwrapv", "-fno-strict-overflow",
    "-fno-delete-null-pointer-checks", "-fno-math-errno", "-fno-trapping-math",
    "-Werror=vla", "-Werror=pointer-arith", "-Wno-narrowing", "-Wno-register", "-Wno-attributes",
    "-ftls-model=local-dynamic", "-fno-plt", "-Wno-return-type", "-Wframe-larger-than=524288",
)  # fmt: skip
_GCC = (
    "-fno-aggressive-loop-optimizations",
    # Only so does GCC let a function run off its end.
    "-fsanitize=unreachable",
    "-Werror=frame-larger-than=524288", "-fmax-errors=5",
)  # fmt: skip
_CLANG = (
    "-fno-strict-return", "-fno-sanitize=undefined", "-Werror=frame-larger-than", "-ferror-limit=5",
    "-Wno-inline-new-delete",
)  # fmt: skip

_LOCKSTEP = "-O0", "-fno-omit-frame-pointer", "-DSTREAMSCHED_LOCKSTEP"
_GCC_WATCH = (
    "--param=tsan-distinguish-volatile=1", "--param=tsan-instrument-func-entry-exit=0", "-Wno-tsan",
)  # fmt: skip
_CLANG_WATCH = (
    "-tsan-distinguish-volatile=1", "-tsan-instrument-func-entry-exit=0",
    "-tsan-instrument-atomics=0", "-tsan-instrument-memintrinsics=0",
)  # fmt: skip


def kernel_flags(compiler: Compiler, mode: Mode) -> list[str]:
    """The two checks use a sanitizer's instrumentation, with the hooks in shim/hooks.h."""
    flags = [*_COMMON, *(_CLANG if compiler.is_clang else _GCC), *compiler.library_flags()]
    flags += _LOCKSTEP if mode.lockstep else ["-O3"]
    sanitizers = []
    if mode.check_alignment:
        flags.append("-DSTREAMSCHED_ALIGNMENT")
        sanitizers += ["-fsanitize=alignment", "-fsanitize-recover=alignment"]
    if mode.lockstep:
        flags += _passed("-mllvm", *_CLANG_WATCH) if compiler.is_clang else _GCC_WATCH
        sanitizers.append("-fsanitize=thread")
    # Clang's driver would link the sanitizers' libraries.
    return flags + (_passed("-Xclang", *sanitizers) if compiler.is_clang else sanitizers)


def _passed(through: str, *flags: str) -> list[str]:
    return [word for flag in flags for word in (through, flag)]


def link_flags(compiler: Compiler) -> list[str]:
    if compiler.is_zig or sys.platform != "linux":
        return ["-lm"]
    # Leaving out the C++ library halves the time that linking takes.
    return ["-nodefaultlibs", "-lm", "-lc", "-lgcc"]
