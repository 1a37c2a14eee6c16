// The state machine's invariants, which the property tests check after every call.
#include <unordered_map>

#include "_engine/machine.h"

namespace streamsched {
namespace {

void expect(bool condition, const char* rule) {
    if (!condition) throw std::logic_error(rule);
}

void check_node(const Node& node, std::uint32_t blockers) {
    const State state = node.state();
    const bool joined = state == State::issued && node.step.work == Work::join;
    expect(node.blockers == blockers, "a node counts those that block it");
    expect((blockers > 0) == (state == State::waiting || state == State::skipped || joined),
           "a node is blocked exactly while it waits");
    expect(node.is_linked() == (state == State::ready),
           "a node is parked exactly while it is ready");
    expect(state != State::skipped || node.cause(), "a skipped node has a cause");
    expect(!node.is_last() || node.ticket->finished == (state == State::skipped),
           "only a skipped task finishes before it is done");
}

}  // namespace

void Machine::validate() {
    expect(unblocked_.empty() && eased_.empty(), "the work lists are empty between calls");
    std::unordered_map<const Node*, std::uint32_t> blockers;
    std::array<std::size_t, state_count> counts{};
    std::size_t on_streams = 0;
    nodes_.for_each([&](const Node& node) {
        for (const Node::Successor successor : node.successors) {
            ++blockers[successor.node];
            expect(node.state() == State::issued || node.priority >= successor.node->priority,
                   "what a node needs has its priority");
        }
        ++counts[static_cast<std::size_t>(node.state())];
        if (node.state() == State::issued && node.step.work != Work::join) ++on_streams;
    });
    nodes_.for_each([&](const Node& node) { check_node(node, blockers[&node]); });
    for (std::size_t state = 0; state + 1 < state_count; ++state) {
        expect(counts[state] == nodes_.count(static_cast<State>(state)), "the states are counted");
    }
    for (const StreamState& stream : streams_) {
        const auto listed = std::count(issuer.busy.begin(), issuer.busy.end(), &stream);
        expect(listed == (stream.issued.empty() ? 0 : 1), "a stream with nodes is listed as busy");
        expect(stream.parked.empty() || !has_room(stream), "nothing waits for a stream with room");
        expect(stream.role != Role::compute || !stream.is_idle() ||
                   devices_[stream.device].parked.empty(),
               "nothing waits for a compute stream while one is idle");
        expect(stream.paced.empty() || !stream.issued.empty(), "only a busy stream paces");
        std::uint64_t position = stream.retired;
        for (const Node* node : stream.issued) {
            expect(node->state() == State::issued && node->event, "a stream has issued nodes");
            expect(std::exchange(position, node->position) < node->position, "positions rise");
        }
        on_streams -= stream.issued.size();
    }
    expect(on_streams == 0, "each issued node is on a stream");
    for (const DeviceState& device : devices_) {
        const Stream* urgent = device.placement.urgent();
        expect(!urgent || !urgent->is_idle() || !device.parked.has(Priority::high),
               "nothing of high priority waits while its stream is idle");
    }
    for (const Limiter& limiter : limiters_) {
        expect(limiter.free == 0 || limiter.parked.empty(), "nothing waits for a free worker");
    }
}

}  // namespace streamsched
