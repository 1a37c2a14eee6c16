// The types of the runtime API, which a GPU's run-time compiler knows without any header.

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaArray_t = struct cudaArray*;

enum cudaError { cudaSuccess };
using cudaError_t = cudaError;

struct cudaExtent {
    size_t width, height, depth;
};

struct cudaPitchedPtr {
    void* ptr;
    size_t pitch, xsize, ysize;
};
