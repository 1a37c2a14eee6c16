// Graphs of explicit nodes. A launch is one op, which runs the nodes in some legal order.
#include <unistd.h>

#include "core.h"

Status create_graph(void* out) {
    if (!out) return INVALID_VALUE;
    Graph* graph = new_handle(GRAPH, ANY);
    return PUT((Graph**)out, graph);
}

void release_graph(Graph* graph) {
    for (unsigned i = 0; i < graph->count; i++) {
        free_command(&graph->nodes[i].command);
        free(graph->nodes[i].after);
    }
    free(graph->nodes);
}

// The lock would hide two threads inside one graph, so unkind mode lets go of it for a moment.
static Status claim(Graph* graph, Kind kind) {
    TRY(check_handle(graph, kind));
    if (graph->busy) return breach(ILLEGAL_STATE, "graph", "two threads are using one graph");
    if (settings.mode != UNKIND) return OK;
    graph->busy = true;
    pthread_mutex_unlock(&lock);
    usleep(1);
    pthread_mutex_lock(&lock);
    graph->busy = false;
    return sticky;
}

Status destroy_graph(void* handle, Kind kind) {
    Graph* graph = handle;
    TRY(check_handle(graph, kind));
    if (graph->busy) return breach(ILLEGAL_STATE, "graph", "two threads are using one graph");
    disown(&graph->handle);
    release_graph(graph);
    return OK;
}

// A node's handle is its graph's serial number, then its position.
static uint64_t node_handle(const Graph* graph, unsigned index) {
    return graph->handle.serial << 24 | index;
}

static void append(Graph* graph, const Command* command, unsigned* after, unsigned count) {
    graph->nodes = realloc(graph->nodes, (graph->count + 1) * sizeof(Node));
    graph->nodes[graph->count++] = (Node){keep_command(command), count, after, 0};
}

static void copy_nodes(Graph* to, const Graph* from) {
    for (Node* node = from->nodes; node < from->nodes + from->count; node++) {
        unsigned* after = calloc(node->count + 1, sizeof *after);
        memcpy(after, node->after, node->count * sizeof *after);
        append(to, &node->command, after, node->count);
    }
}

static Status check_node(const Command* command) {
    bool pageable = false;
    TRY(check_command(command, current, &pageable));
    if (pageable) return breach(INVALID_VALUE, "pageable", "a graph copies unpinned host memory");
    if ((command->type == COPY && !(command->copy.width && command->copy.height)) ||
        (command->type == FILL && !(command->fill.count && command->fill.height)))
        return breach(INVALID_VALUE, "graph", "a node of zero bytes");
    return OK;
}

Status add_node(void* out, void* handle, const void* dependencies, size_t count, Command* command) {
    Graph* graph = handle;
    const uint64_t* nodes = dependencies;
    if (!out || (count && !nodes)) return INVALID_VALUE;
    TRY(claim(graph, GRAPH));
    TRY(check_node(command));
    unsigned* after = calloc(count + 1, sizeof *after);
    for (size_t i = 0; i < count; i++) {
        bool valid = nodes[i] - node_handle(graph, 0) < graph->count;
        for (size_t j = 0; j < i; j++) valid &= nodes[j] != nodes[i];
        if (!valid) {
            free(after);
            return breach(INVALID_VALUE, "graph", "a dependency is repeated or of another graph");
        }
        after[i] = nodes[i] - node_handle(graph, 0);
    }
    append(graph, command, after, count);
    return PUT((uint64_t*)out, node_handle(graph, graph->count - 1));
}

Status add_kernel_node(void* out, void* graph, const void* after, size_t count, Command* command,
                       void** arguments, void** extra) {
    TRY(prepare_launch(command, arguments, extra));
    return add_node(out, graph, after, count, command);
}

Status capture_command(Stream* stream, Command* command) {
    Graph* graph = stream->capture;
    if (graph->invalidated) return CAPTURE_INVALIDATED;
    TRY(check_node(command));
    unsigned* after = malloc(sizeof *after);
    *after = graph->count - 1;
    append(graph, command, after, graph->count > 0);
    return OK;
}

Status instantiate(void* out, void* handle) {
    Graph* graph = handle;
    if (!out) return INVALID_VALUE;
    TRY(claim(graph, GRAPH));
    for (unsigned i = 0; i < graph->count; i++) TRY(check_node(&graph->nodes[i].command));
    Graph* executable = new_handle(GRAPH_EXEC, current);
    executable->source = graph->handle.serial;
    copy_nodes(executable, graph);
    return PUT((Graph**)out, executable);
}

Status update_kernel_node(void* handle, void* node, Command* command, void** arguments,
                          void** extra) {
    Graph* graph = handle;
    TRY(claim(graph, GRAPH_EXEC));
    uint64_t index = (uint64_t)node - (graph->source << 24);
    if (index >= graph->count || graph->nodes[index].command.type != LAUNCH)
        return breach(INVALID_VALUE, "graph", "an update names no kernel node of its graph");
    TRY(prepare_launch(command, arguments, extra));
    TRY(check_node(command));
    Launch* launch = &graph->nodes[index].command.launch;
    if (command->launch.function != launch->function)
        return breach(NOT_SUPPORTED, "unsupported", "an update changes a node's kernel");
    memcpy(launch->parameters, command->launch.parameters, parameter_bytes(launch->function));
    command->launch.parameters = launch->parameters;
    *launch = command->launch;
    return OK;
}

static void simulate_graph(Graph* graph, Stream* stream) {
    int64_t start = stream->busy_until;
    for (Node* node = graph->nodes; node < graph->nodes + graph->count; node++) {
        int64_t ready = start;
        for (unsigned i = 0; i < node->count; i++)
            ready = MAX(ready, graph->nodes[node->after[i]].end);
        bool pageable;
        if (check_command(&node->command, stream->handle.device, &pageable))
            return fault(ILLEGAL_ADDRESS);
        node->end = simulate(&node->command, stream->handle.device, ready);
        stream->busy_until = MAX(stream->busy_until, node->end);
    }
}

Status launch_graph(void* handle, void* stream_handle) {
    Graph* graph = handle;
    Stream* stream;
    TRY(claim(graph, GRAPH_EXEC));
    TRY(stream_for_work(&stream, stream_handle));
    if (stream->capture) return CAPTURE_UNSUPPORTED;
    if (graph->handle.device != current)
        return breach(INVALID_VALUE, "context", "a graph of device %d on device %d",
                      graph->handle.device, current);
    TRY(make_room(stream));
    if (graph->last_launch.stream && graph->last_launch.stream != stream)
        order_after(stream, graph->last_launch);
    if (threaded()) {
        Graph* launched = calloc(1, sizeof *launched);  // which later updates do not reach
        copy_nodes(launched, graph);
        push(stream, (Op){.type = RUN_GRAPH, .graph = launched});
    } else if (settings.mode == TIMED || settings.move_bytes || settings.run_kernels) {
        simulate_graph(graph, stream);
    }
    graph->last_launch = tail_of(stream);
    return OK;
}

static bool is_ready(const Node* node, const bool* done) {
    for (unsigned i = 0; i < node->count; i++)
        if (!done[node->after[i]]) return false;
    return true;
}

// Searches from the newest node, or a random one, to show up a missing edge.
void run_graph(Graph* graph, Stream* stream) {
    unsigned n = graph->count, worker = stream->worker;
    bool* done = calloc(n + 1, sizeof *done);
    for (unsigned left = n; left && worker == stream->worker; left--) {
        unsigned i = settings.mode == UNKIND ? next_random(&stream->random) % n : n - 1;
        while (done[i] || !is_ready(&graph->nodes[i], done)) i = (i + n - 1) % n;
        done[i] = true;
        run_command(&graph->nodes[i].command, stream->handle.device);
    }
    free(done);
}
