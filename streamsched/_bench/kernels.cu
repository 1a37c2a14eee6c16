// The benchmark's kernels. The peer compiles the same text.

// Nanoseconds, except where a HIP device's constant clock is not 100 MHz: the host calibrates.
__device__ long long now() {
#if defined(__HIPCC_RTC__)
    return 10 * wall_clock64();
#else
    long long time;  // Unlike clock64, this does not follow the GPU's changing frequency.
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
#endif
}

__device__ void sleep_until(long long end) {
    for (long long left; (left = end - now()) > 0;) {
#if defined(__HIPCC_RTC__) || __CUDA_ARCH__ >= 700
        // A sleep may last twice as long as was asked.
        __nanosleep(left < 200000000 ? left / 2 : 100000000);
#endif
    }
}

extern "C" __global__ void nap(long long nanoseconds, int* woken) {
    sleep_until(now() + nanoseconds);
    if (woken) *woken += 1;
}

// Marks a batch, so that its result shows that the kernel ran, and takes a set time in all.
extern "C" __global__ void stage(long long nanoseconds, int* batch, int n) {
    long long start = now();
    batch[0] += 1;
    batch[n - 1] += 1;
    sleep_until(start + nanoseconds);
}

extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

extern "C" __global__ void scale(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i];
}
