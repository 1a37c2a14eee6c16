// Graphs.
#include "api.h"

#define KERNEL_OF(p)                                                                               \
    KERNEL(p->func, p->gridDim.x, p->gridDim.y, p->gridDim.z, p->blockDim.x, p->blockDim.y,        \
           p->blockDim.z, p->sharedMemBytes)

hipError_t hipGraphCreate(hipGraph_t* out, UNUSED unsigned flags) {
    ENTRY(WORK, create_graph(out));
}
hipError_t hipGraphDestroy(hipGraph_t graph) {
    ENTRY(WORK | RELEASES, destroy_graph(graph, GRAPH));
}

hipError_t hipGraphExecDestroy(hipGraphExec_t graph) {
    ENTRY(WORK | RELEASES, destroy_graph(graph, GRAPH_EXEC));
}

#define NODE hipGraphNode_t *out, hipGraph_t graph, const hipGraphNode_t *after, size_t count

hipError_t hipGraphAddEmptyNode(NODE) {
    ENTRY(WORK, add_node(out, graph, after, count, &(Command){.type = NOTHING}));
}

hipError_t hipGraphAddKernelNode(NODE, const hipKernelNodeParams* p) {
    Command* command = KERNEL_OF(p);
    ENTRY(WORK, add_kernel_node(out, graph, after, count, command, p->kernelParams, p->extra));
}

hipError_t hipGraphAddMemcpyNode1D(NODE, void* dst, const void* src, size_t size,
                                   hipMemcpyKind kind) {
    Command command = copy_of_kind(dst, 0, src, 0, size, 1, kind);
    ENTRY(WORK, add_node(out, graph, after, count, &command));
}

static char* start_of(hipPitchedPtr memory, hipPos at) {
    return (char*)memory.ptr + (at.z * memory.ysize + at.y) * memory.pitch + at.x;
}

hipError_t hipGraphAddMemcpyNode(NODE, const hipMemcpy3DParms* p) {
    Command command = copy_of_kind(start_of(p->dstPtr, p->dstPos), p->dstPtr.pitch,
                                   start_of(p->srcPtr, p->srcPos), p->srcPtr.pitch, p->extent.width,
                                   p->extent.height, p->kind);
    ENTRY(WORK, p->extent.depth == 1
                    ? add_node(out, graph, after, count, &command)
                    : breach(NOT_SUPPORTED, "unsupported", "a copy whose depth is not 1"));
}

hipError_t hipDrvGraphAddMemcpyNode(NODE, const HIP_MEMCPY3D* copy, UNUSED hipCtx_t context) {
    Command command;
    ENTRY(WORK,
          THEN(convert_copy_3d(&command, copy), add_node(out, graph, after, count, &command)));
}

hipError_t hipGraphAddMemsetNode(NODE, const hipMemsetParams* p) {
    Command* command = FILL_2D(p->dst, p->pitch, p->value, p->elementSize, p->width, p->height);
    ENTRY(WORK, add_node(out, graph, after, count, command));
}

hipError_t hipGraphInstantiate(hipGraphExec_t* out, hipGraph_t graph,
                               UNUSED hipGraphNode_t* culprit, UNUSED char* log,
                               UNUSED size_t log_size) {
    ENTRY(WORK, instantiate(out, graph));
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* out, hipGraph_t graph,
                                        UNUSED unsigned long long flags) {
    ENTRY(WORK, instantiate(out, graph));
}

hipError_t hipGraphUpload(hipGraphExec_t graph, hipStream_t handle) {
    Stream* stream;
    ENTRY(WORK, THEN(check_handle(graph, GRAPH_EXEC), stream_for_work(&stream, handle)));
}

hipError_t hipGraphLaunch(hipGraphExec_t graph, hipStream_t stream) {
    ENTRY(WORK, launch_graph(graph, stream));
}

hipError_t hipGraphExecKernelNodeSetParams(hipGraphExec_t graph, hipGraphNode_t node,
                                           const hipKernelNodeParams* p) {
    Command* command = KERNEL_OF(p);
    ENTRY(WORK, update_kernel_node(graph, node, command, p->kernelParams, p->extra));
}
