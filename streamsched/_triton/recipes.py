"""Why something is no kernel that `launch` takes, and which recipe runs it."""

from __future__ import annotations

from typing import Final

#: By the start of the module of a kernel's class: the recipe's title, and its gist.
_RECIPES: Final = {
    "cupy.": ("CuPy", "compile its source: await sched.compile(kernel.code, kernel.name)"),
    "cuda.core.": ("cuda.core", "load its ObjectCode: await sched.load_module(code.code)"),
    "numba.": ("Numba", "call it inside sched.run_on_stream, on the task's stream"),
}


def not_a_kernel(value: object) -> TypeError:
    kind = type(value)
    text = f"launch takes a Kernel from compile or a Triton kernel, not {kind.__name__}"
    for prefix, (title, gist) in _RECIPES.items():
        if any(f"{base.__module__}.".startswith(prefix) for base in kind.__mro__):
            where = f'the {title} recipe, under "Other kernels" in docs/interop.md'
            return TypeError(f"{text}; {gist}. See {where}")
    return TypeError(text)
