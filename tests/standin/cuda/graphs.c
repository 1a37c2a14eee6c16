// Graphs.
#include "api.h"

#define KERNEL_OF(p)                                                                               \
    KERNEL(p->func ? (void*)p->func : p->kern, p->gridDimX, p->gridDimY, p->gridDimZ,              \
           p->blockDimX, p->blockDimY, p->blockDimZ, p->sharedMemBytes)

static Status check_context(CUcontext context) {
    if (device_of(context) == current) return OK;
    return breach(INVALID_CONTEXT, "context", "the node's context is not the current one");
}

CUresult cuGraphCreate(CUgraph* out, UNUSED unsigned flags) { ENTRY(STICKY, create_graph(out)); }
CUresult cuGraphDestroy(CUgraph graph) { ENTRY(STICKY | RELEASES, destroy_graph(graph, GRAPH)); }

CUresult cuGraphExecDestroy(CUgraphExec graph) {
    ENTRY(STICKY | RELEASES, destroy_graph(graph, GRAPH_EXEC));
}

CUresult cuGraphAddEmptyNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after,
                             size_t count) {
    ENTRY(WORK, add_node(out, graph, after, count, &(Command){.type = NOTHING}));
}

CUresult cuGraphAddKernelNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* p) {
    Command* command = KERNEL_OF(p);
    ENTRY(WORK, add_kernel_node(out, graph, after, count, command, p->kernelParams, p->extra));
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_MEMCPY3D* copy, CUcontext context) {
    Command command;
    ENTRY(WORK, THEN(check_context(context), THEN(convert_copy_3d(&command, copy),
                                                  add_node(out, graph, after, count, &command))));
}

CUresult cuGraphAddMemsetNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_MEMSET_NODE_PARAMS* p, CUcontext context) {
    Command* command = FILL_2D(p->dst, p->pitch, p->value, p->elementSize, p->width, p->height);
    ENTRY(WORK, THEN(check_context(context), add_node(out, graph, after, count, command)));
}

// It only counts them.
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* out, size_t* count) {
    ENTRY(LOCAL, THEN(check_handle(graph, GRAPH),
                      out ? NOT_SUPPORTED : PUT(count, ((Graph*)graph)->count)));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* out, CUgraph graph,
                                     UNUSED unsigned long long flags) {
    ENTRY(WORK, instantiate(out, graph));
}

CUresult cuGraphUpload(CUgraphExec graph, CUstream handle) {
    Stream* stream;
    ENTRY(WORK, THEN(check_handle(graph, GRAPH_EXEC), stream_for_work(&stream, handle)));
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    ENTRY(WORK, launch_graph(graph, stream));
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* p) {
    Command* command = KERNEL_OF(p);
    ENTRY(WORK, update_kernel_node(graph, node, command, p->kernelParams, p->extra));
}
