#include "_engine/issuer.h"

#include "_plan/edges.h"

namespace streamsched {

Status Issuer::issue(Node& node, StreamState& stream) {
    prepare(node, stream);
    Status refusal = node.step.program ? run(node, stream) : Status{};
    for (const Command& command : node.step.commands) {
        if (!node.step.program && !refusal.failed()) refusal = attempt(stream.handle, command);
    }
    // Even after a refusal some commands may be queued, so the node needs its event.
    require(driver_.record(stream.device, stream.handle, node.is_traced(), node.event));
    commit(node, stream);
    return refusal;
}

void Issuer::prepare(Node& node, StreamState& stream) {
    bind(stream.device);
    if (stream.role == Role::lane && stream.handle != node.step.lane_handle) {
        stream.handle = node.step.lane_handle;
        if (!stream.issued.empty()) {
            require(driver_.wait(stream.handle, stream.issued.back()->event));
            ++counts.waits;
        }
    }
    const Handles waits = plan_waits(node.deps, stream);
    for (const Handle dep : waits) require(driver_.wait(stream.handle, node_of(dep)->event));
    counts.waits += waits.size();
    stream.position += waits.size();
    if (tracer.active && stream.role != Role::external) {
        tracer.begin(node, stream, waits);
        ++counts.records;
        ++stream.position;
    }
}

void Issuer::commit(Node& node, StreamState& stream) {
    stream.append(node, node.step.weight + 1);
    if (stream.issued.empty()) busy.push_back(&stream);
    stream.issued.push_back(&node);
    ++counts.records;
    if (node.is_traced()) tracer.enqueued(node);
}

Status Issuer::attempt(void* stream, const Command& command) {
    const Status status = driver_.enqueue(stream, command);
    if (status.failed() && status.fatal) throw Fault{status};
    return status;
}

Status Issuer::update(const Program::Slot& slot, const Launch& launch) {
    const Bytes& now = launch.parameters;
    if (slot.parameters && std::equal(now.begin(), now.end(), slot.parameters->begin())) return {};
    slot.parameters.reset();
    const Status status = driver_.update(slot.graph, slot.node, launch);
    if (status.failed() && status.fatal) throw Fault{status};
    if (!status.failed()) slot.parameters = now;
    return status;
}

Status Issuer::run(Node& node, const StreamState& main) {
    using Verb = Program::Instruction::Verb;
    const Program& program = *node.step.program;
    Status refusal;
    for (const auto [verb, place, operand] : program.instructions) {
        const int device = program.streams[place].device;
        void* stream = place == 0 ? main.handle : program.streams[place].handle;
        bind(device);
        if (verb == Verb::record) {
            void* event = nullptr;
            require(driver_.record(device, stream, false, event));
            node.extras().events.push_back(event);
            ++counts.records;
        } else if (verb == Verb::wait) {
            require(driver_.wait(stream, node.rare->events[operand]));
            ++counts.waits;
        } else if (refusal.failed()) {
            continue;  // The edges still go in, so that what was queued is waited for.
        } else if (verb == Verb::update) {
            refusal = update(program.slots[operand], std::get<Launch>(node.step.commands[operand]));
        } else {
            const bool own = verb == Verb::run_own;
            refusal =
                attempt(stream, own ? node.step.commands[operand] : program.commands[operand]);
        }
    }
    bind(main.device);
    return refusal;
}

std::uint64_t Issuer::completed_position(const StreamState& stream) {
    const std::deque<Node*>& nodes = stream.issued;
    bind(stream.device);
    if (!is_complete(*nodes.front())) return stream.retired;
    std::size_t done = 0;
    std::size_t pending = nodes.size();
    for (std::size_t probe = pending - 1; probe > done; probe = (done + pending) / 2) {
        (is_complete(*nodes[probe]) ? done : pending) = probe;
    }
    return nodes[done]->position;
}

bool Issuer::is_complete(const Node& node) {
    bool complete = false;
    ++counts.queries;
    require(driver_.query(node.event, complete));
    return complete;
}

Node& Issuer::pop(StreamState& stream) {
    Node& node = *stream.issued.front();
    if (node.is_traced()) {
        bind(stream.device);
        tracer.end(node, stream);
    }
    stream.issued.pop_front();
    stream.retired = node.position;
    if (stream.issued.empty()) busy.erase(std::find(busy.begin(), busy.end(), &stream));
    recycle_events(node);
    return node;
}

void Issuer::recycle_events(Node& node) {
    void* event = std::exchange(node.event, nullptr);
    if (node.stream && event == state_of(*node.stream).watched) {
        state_of(*node.stream).watched = nullptr;  // Its watcher recycles it.
    } else if (event) {
        driver_.recycle(event);
    }
    if (!node.rare) return;
    for (void* other : node.rare->events) driver_.recycle(other);
    node.rare->events.clear();
}

Status Issuer::order(int device, void* stream, const Handles& nodes) {
    if (nodes.empty()) return {};
    bind(device);
    for (const Handle node : nodes) {
        const Status status = driver_.wait(stream, node_of(node)->event);
        if (status.failed()) return status;
        ++counts.waits;
    }
    return {};
}

void Issuer::bind(int device) {
    if (bound_ == device) return;
    unbind();
    constexpr int binds_between_asking = 256;
    was_bound_ = false;
    const std::thread::id thread = std::this_thread::get_id();
    if (std::exchange(unasked_thread_, thread) == thread && unasked_binds_ > 0) {
        --unasked_binds_;
    } else {
        require(driver_.ask_bound(device, was_bound_));
        unasked_binds_ = was_bound_ ? 0 : binds_between_asking;
    }
    if (!was_bound_) require(driver_.bind(device, previous_));
    bound_ = device;
}

void Issuer::unbind() {
    if (std::exchange(bound_, none) != none && !was_bound_) require(driver_.unbind(previous_));
}

}  // namespace streamsched
