#include "_engine/lengths.h"

namespace streamsched {
namespace {

constexpr double unknown = std::numeric_limits<double>::infinity();
/// A longer queue counts as unknown, which bounds both the sum and the harm of a wrong guess.
constexpr std::size_t deepest = 32;
/// What is left of a lower bound after each step that has stayed under it.
constexpr float fading = 0.98F;

/// Copies and fills are of one kind if their sizes are alike.
std::uint32_t kind_of_moves(const Step& step) {
    std::uint64_t nbytes = 0;
    for (const Command& command : step.commands) {
        if (const auto* copy = std::get_if<Copy>(&command)) {
            nbytes += copy->width * copy->height;
        } else if (const auto* fill = std::get_if<Fill>(&command)) {
            nbytes += fill->count * fill->element_size;
        } else {
            return 0;
        }
    }
    const std::uint32_t route = blend(1, static_cast<std::uint64_t>(step.route));
    return nbytes == 0 ? 0 : blend(blend(route, step.commands.size()), magnitude(nbytes));
}

}  // namespace

void Lengths::begin(Node& node, StreamState& stream) {
    Step& step = node.step;
    if (step.kind == 0 && !step.program) step.kind = kind_of_moves(step);
    if (step.kind != 0) step.kind = blend(step.kind, stream.device);
    if (stream.issued.empty()) stream.sighting = {0, look(), 0, now_};
}

void Lengths::end(const Node& node, const StreamState& stream) {
    if (node.step.kind == 0) return;
    Entry& entry = claim(node.step.kind);
    const auto seconds = static_cast<float>(now_ - stream.sighting.earliest);
    entry.at_most = std::min(entry.at_most, seconds);
    if (seconds < entry.at_least) entry.at_least *= fading;
}

void Lengths::linger(StreamState& stream, double asked) {
    Sighting& seen = stream.sighting;
    const Node& node = *stream.issued.front();
    const auto is_live = [](Handle dep) { return dep.get() != nullptr; };
    if (seen.position != node.position) seen = {node.position, seen.asked, unknown, asked};
    seen.asked = asked;
    if (seen.latest == unknown) {
        if (std::none_of(node.deps.begin(), node.deps.end(), is_live)) seen.latest = now_;
    } else if (node.step.kind != 0) {
        Entry& entry = claim(node.step.kind);
        entry.at_least = std::max(entry.at_least, static_cast<float>(asked - seen.latest));
    }
}

double Lengths::load(const StreamState& stream) const {
    double seconds = own_load(stream);
    if (!stream.clock || seconds == unknown) return seconds;
    for (const auto [other, position] : stream.clock->readings) {
        if (position > other->retired) seconds += own_load(state_of(*other));
    }
    return seconds;
}

double Lengths::own_load(const StreamState& stream) const {
    if (!is_started() || !has_room(stream) || stream.issued.size() >= deepest) return unknown;
    double seconds = 0;
    for (const Node* node : stream.issued) {
        const Entry& entry = table_[node->step.kind % slots];
        if (entry.kind != node->step.kind || entry.kind == 0) return unknown;
        seconds += std::max(entry.at_most, entry.at_least);
    }
    return seconds;
}

Lengths::Entry& Lengths::claim(std::uint32_t kind) {
    Entry& entry = table_[kind % slots];
    if (entry.kind != kind) entry = Entry{kind};
    return entry;
}

}  // namespace streamsched
