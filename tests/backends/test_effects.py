"""What NVRTC's PTX says that a kernel writes, whatever its source claims."""

import pytest

from .gpu_support import build

HEAD = """
struct Holder { int* inside; };
__device__ int* kept;
__device__ __noinline__ void poke(const int* p) { *(int*)p = 1; }
__device__ __noinline__ int peek(const int* p) { return *p; }
__device__ __noinline__ const int* after(const int* p) { return p + 1; }
__device__ __noinline__ void open(Holder holder) { *holder.inside = 1; }
__device__ void (*pointer)(const int*) = poke;
"""
WRITES = {
    "cast": "*(int*)x = 1;",
    "atomic": "atomicAdd((int*)x, 1);",
    "assembly": 'asm("st.u32 [%0], 1;" :: "l"(x));',
    "callee": "poke(x);",
    "result": "*(int*)after(x) = 1;",
    "struct": "open({(int*)x});",
    "pointer": "pointer(x);",
    "chosen": "*(*out ? (int*)x : out) = 1;",
    "local_array": "int* both[] = {(int*)x, out, out + 5}; *both[*out] = 1;",
    "shared": "__shared__ int* p; if (!threadIdx.x) p = (int*)x; __syncthreads(); *p = 1;",
    "shuffled": "*(int*)__shfl_sync(1, (unsigned long long)x, 0) = 1;",
    "counted_back": "*((int*)x - *out) = 1;",
}
READS = {
    "plain": "*out = *x;",
    "index": "out[*x] = 1;",
    "reading_callee": "*out = peek(x) + *after(x);",
    "compared": "out[x == out] = 1;",
    "distance": "const int* p = x; while (*p) p += *p; out[p - x] = 1;",
    "printed": 'printf("%p %d", x, *x); *out = 1;',
    "copied": "__shared__ int s;"
    'asm("cp.async.ca.shared.global [%0], [%1], 4;" :: "l"(&s), "l"(x)); *out = s;',
}


def test_const_is_believed_only_where_the_code_bears_it_out():
    bodies = WRITES | READS
    source = "".join(
        f"__global__ void k_{name}(const int* x, int* out) {{ {body} }}\n"
        for name, body in bodies.items()
    )
    entries = build("sm_80", HEAD + source, *(f"k_{name}" for name in bodies)).entries
    assert {name[2:] for name, entry in entries.items() if entry.parameters[0].const} == set(READS)


@pytest.mark.parametrize(
    ("body", "const"), [("*(int*)rows[1] = 1;", False), ("*out = *rows[1];", True)]
)
def test_so_it_is_for_the_entries_of_a_table(body, const):
    source = f"__global__ void k(const int* const* rows, int* out) {{ {body} }}"
    table = build("sm_80", source, "k").entries["k"].parameters[0]
    assert (table.const, table.entry.const) == (True, const)


@pytest.mark.parametrize(
    ("body", "const"), [("*(int*)p = 1; return 0;", False), ("return *p;", True)]
)
def test_and_through_a_linked_source(body, const):
    main = (
        "__device__ int f(const int*); __global__ void k(const int* x, int* out) { *out = f(x); }"
    )
    compiled = build("sm_80", main, "k", link=(f"__device__ int f(const int* p) {{ {body} }}",))
    assert compiled.entries["k"].parameters[0].const == const


def test_a_global_is_constant_unless_it_is_written_or_its_address_gets_out():
    source = """
    __device__ int unwritten[2], given[2], listed[2], returned[2], *where = listed;
    extern "C" __device__ int written = 0;
    __device__ int* find() { return returned; }
    __device__ int* (*finder)() = find;
    __global__ void k(int** out, int i) { written = unwritten[i]; *out = given; }
    __global__ void blind() { *finder() = 1; }"""
    image = build("sm_80", source, "k", "blind").image
    assert image.constants == {"unwritten", "where", "finder"}
    assert image.reach == {"_Z1kPPii": {"written", "unwritten", "given"}}
