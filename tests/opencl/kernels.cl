// Twins of the kernels in tests/kernels.py.

// A kernel argument cannot point into the middle of a buffer, so an offset follows each array.
#define ARRAY(type, name) __global type *name, ulong name##_offset
#define AT(name, i) name[name##_offset / sizeof *name + (i)]
#define INDEX get_global_id(0)

// OpenCL C cannot sleep, and a few spinning gates would starve a small machine.
// Returns whether it slept, without which a gate cannot tell the time.
static bool nap(void) {
#ifdef __x86_64__
    long duration[2] = {0, 200000}, call = 35;  // nanosleep
    __asm__ volatile("syscall" : "+a"(call) : "D"(duration), "S"(0L) : "rcx", "r11", "memory");
    return true;
#else
    return false;
#endif
}

__kernel void gate(ulong flag, ARRAY(int, out)) {
    for (int naps = 0; *(volatile __global int*)flag == 0; naps++) {
        if (nap() && naps >= 200 * 5000) *(volatile __global int*)flag = -1;
    }
    AT(out, 0) += 1;
}

__kernel void add(ARRAY(int, x), int value, int n) {
    if (INDEX < n) AT(x, INDEX) += value;
}

__kernel void assign(ARRAY(int, dst), ARRAY(const int, src), int n) {
    if (INDEX < n) AT(dst, INDEX) = AT(src, INDEX);
}

__kernel void mix_(ARRAY(int, dst), ARRAY(const int, a), ARRAY(const int, b), int n) {
    if (INDEX < n)
        AT(dst, INDEX) = 3u * AT(dst, INDEX) + 5u * AT(a, INDEX) + 7u * AT(b, INDEX) + 1u;
}

__kernel void saxpy(float a, ARRAY(const float, x), ARRAY(float, y), int n) {
    if (INDEX < n) AT(y, INDEX) += a * AT(x, INDEX);
}
