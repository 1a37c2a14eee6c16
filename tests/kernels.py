"""The kernels that the suites for every back end share. `opencl` and `webgpu` have their twins."""

SOURCE = """
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

#ifndef GATE_SECONDS
#define GATE_SECONDS 200
#endif

// Spins until the host sets the pinned int at `flag`, then adds 1 to `out[0]`. The host may be
// stuck in a call that waits for this kernel, so at its deadline it sets the flag to -1 itself.
__global__ void gate(unsigned long long flag, int* out) {
    for (int naps = 0; *(volatile int*)flag == 0; naps++) {
        if (naps >= GATE_SECONDS * 5000) *(volatile int*)flag = -1;
        __nanosleep(200000);
    }
    out[0] += 1;
}

__global__ void add(int* x, int value, int n) {
    if (INDEX < n) x[INDEX] += value;
}

__global__ void assign(int* dst, const int* src, int n) {
    if (INDEX < n) dst[INDEX] = src[INDEX];
}

// Order matters to the result, and overflow wraps.
__global__ void mix(int* dst, const int* a, const int* b, int n) {
    if (INDEX < n) dst[INDEX] = 3u * dst[INDEX] + 5u * a[INDEX] + 7u * b[INDEX] + 1u;
}

__global__ void saxpy(float a, const float* x, float* y, int n) {
    if (INDEX < n) y[INDEX] += a * x[INDEX];
}
"""

NAMES = ("gate", "add", "assign", "mix", "saxpy")
