"""What is worked out at the call: a launch's signature, and the pointers that it writes through."""

import numpy as np
import pytest

import streamsched as ss

from .kernels import tl, triton

signature = pytest.importorskip("streamsched._triton.signature")
writes = pytest.importorskip("streamsched._triton.writes")


@pytest.fixture(scope="module")
def array():
    with ss.Scheduler("cpu") as sched:
        yield sched.empty(8, "float32")


@triton.jit(do_not_specialize=["vague"], do_not_specialize_on_alignment=["loose"])
def anything(plain, vague, loose, wide: tl.int64, real: tl.float32, frozen: tl.const):
    pass


class Pointer:
    def __init__(self, array):
        self.dtype, self.data_ptr = array.dtype, lambda: array.address


@pytest.mark.parametrize(
    "number", [0, 1, 16, 17, -16, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**63, True, 1.0]
)
def test_a_launch_is_specialised_as_triton_would(array, number):
    jit, compiler = triton.runtime.jit, triton.compiler
    backend = compiler.make_backend(triton.backends.compiler.GPUTarget("cuda", 90, 32))
    bind = jit.create_function_from_signature(anything.signature, anything.params, backend)
    for pointer in (array, array[1:], array.view("int8")[16:], array.view(bool), None):
        for value in (number, pointer):
            args = value, value, value, int(number), number, pointer
            _, theirs, _ = bind(*(Pointer(one) if type(one) is ss.Array else one for one in args))
            ours = signature.Call(anything, args, {}).signature
            assert list(ours.types.values()) == [kind for kind, _ in theirs]
            aligned = [(at,) for at, (_, hints) in enumerate(theirs) if hints == "D"]
            assert [slot.path for slot in ours.slots if "D" in slot.hints] == aligned


@triton.jit
def put(target, value, ENABLED: tl.constexpr = True):
    if ENABLED:
        tl.store(target, value)


@triton.jit
def shifted(pointer):
    return pointer + 1


@triton.jit
def loads(a, b, c):
    if b is not None:
        tl.store(a, tl.load(tl.multiple_of(shifted(b), 4)).to(c.dtype.element_ty))


@triton.jit
def atomics(a, b, c):
    tl.atomic_add(a, tl.load(c))
    b.atomic_cas(0, 1)


@triton.jit
def reused_name(a, b, c):
    p = b + 1
    value = tl.load(p)
    p = a
    tl.store(pointer=p, value=value)


@triton.jit
def swapped_in_a_loop(a, b, c):
    p, q, r = a, a, b
    for _ in range(3):
        tl.store(p, tl.load(c))
        p, q = q, r


@triton.jit
def chosen(a, b, c):
    p = a
    if tl.load(c) > 0:
        p = b
    put(tl.where(True, p, p), 0)


@triton.jit
def as_a_number(a, b, c):
    tl.store(a.to(tl.int64).to(tl.pointer_type(tl.int64)), b.to(tl.int64))


@triton.jit
def in_a_tuple(a, b, c):
    for at in tl.static_range(2):
        put(shifted((a, b)[at]), 0)


@triton.jit
def switched_off(a, b, c, SAVE: tl.constexpr = False):
    put(a, 0, ENABLED=not SAVE)
    put(b, 0, SAVE)
    if SAVE and c is not None:
        tl.store(c, 0)


@triton.jit
def switched_back_on(a, b, c, SAVE: tl.constexpr = False):
    SAVE = tl.load(b) > 0
    if SAVE:
        tl.store(a, 0)


@triton.jit
def described(a, b, c):
    tile = tl.make_tensor_descriptor(b, [8], [1], [8]).load([0])
    tl.make_tensor_descriptor(a, [8], [1], [8]).store([0], tile)


@triton.jit
def passed_to_functions(a, b, c, STORE: tl.constexpr = put, MOVE: tl.constexpr = shifted):
    STORE(a, tl.load(MOVE(c)))
    tl.inline_asm_elementwise("", "=r,l", [b], tl.int32, False, 1)


@triton.jit
def comprehended(a, b, c):
    tl.store([p + 1 for p in (a, b)][0], 0)  # noqa: RUF015


@pytest.mark.parametrize(
    ("kernel", "names"),
    [
        (loads, "a"),
        (atomics, "ab"),
        (reused_name, "a"),
        (swapped_in_a_loop, "ab"),
        (chosen, "ab"),
        (as_a_number, "ab"),
        (in_a_tuple, "ab"),
        (switched_off, "a"),
        (switched_back_on, "a"),
        (described, "a"),
        (passed_to_functions, "ab"),
        (comprehended, "ab"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_a_pointer_is_written_unless_it_only_reaches_loads(array, kernel, names):
    call = signature.Call(kernel, (array,) * 3, {})
    assert writes.written(kernel, call.signature) == set(names)


def test_constants_that_python_takes_for_equal_are_different_kernels(array):
    values = 1, True, 1.0, 0.0, -0.0, "1", (1,), (True,), put, shifted, tl.int8, np.int8(2)
    calls = [signature.Call(put, (array, 0, value), {}) for value in values]
    assert len({call.signature.key() for call in calls}) == len(values)
