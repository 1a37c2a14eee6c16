#include "_plan/schedule.h"

#include <bitset>
#include <deque>
#include <functional>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "_plan/edges.h"

namespace streamsched {
namespace {

/// How far back an item remembers its ancestors. All the way would take quadratic memory.
constexpr std::size_t horizon = 1024;

class Planner final : Joiner {
public:
    std::vector<Item> items;

    void add(const Captured& task) {
        device_ = task.device;
        Listed& vertex = create();
        for (const int earlier : task.after) vertex.follow(tasks_.at(earlier)->handle());
        for (const Access& access : task.accesses) {
            twin(access).precede(vertex, access.place->region, access.has(excludes), *this);
        }
        for (const Access& access : task.accesses) {
            twin(access).note(vertex, access.place->region, access.has(excludes));
        }
        list(vertex, static_cast<int>(tasks_.size()));
        tasks_.push_back(&vertex);
    }

private:
    struct Listed : Vertex {
        int item = 0;
    };

    Handle join(const Handles& vertices) override {
        Listed& vertex = create();
        vertex.deps = vertices;
        list(vertex, -1);
        return vertex.handle();
    }

    Listed& create() {
        Listed& vertex = vertices_.emplace_back();
        vertex.number = vertices_.size();
        return vertex;
    }

    Tracker& twin(const Access& access) {
        const Tracker* real = access.place->tracker.get();
        return twins_.try_emplace(real, real->whole()).first->second;
    }

    void list(Listed& vertex, int task) {
        std::vector<int> deps;
        for (const Handle dep : vertex.deps) deps.push_back(static_cast<Listed*>(dep.vertex)->item);
        std::sort(deps.begin(), deps.end(), std::greater<>());
        deps.erase(std::unique(deps.begin(), deps.end()), deps.end());
        vertex.item = static_cast<int>(items.size());
        Item item{task, device_, {}};
        std::bitset<horizon> reached;  // By distance.
        for (const int dep : deps) {
            const auto distance = static_cast<std::size_t>(vertex.item - dep);
            if (distance < horizon) {
                if (reached[distance]) continue;
                reached |= ancestors_[dep] << distance;
            }
            item.deps.push_back(dep);
        }
        std::reverse(item.deps.begin(), item.deps.end());
        ancestors_.push_back(reached.set(0));
        items.push_back(std::move(item));
    }

    int device_ = 0;
    std::deque<Listed> vertices_;
    std::vector<Listed*> tasks_;
    std::vector<std::bitset<horizon>> ancestors_;
    std::unordered_map<const Tracker*, Tracker> twins_;
};

/// The items by the length of the longest path from each. That order too is a legal one.
std::vector<int> highest_first(const std::vector<Item>& items) {
    std::vector<int> height(items.size(), 1);
    for (std::size_t item = items.size(); item-- > 0;) {
        for (const int dep : items[item].deps)
            height[dep] = std::max(height[dep], height[item] + 1);
    }
    std::vector<int> order(items.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](int a, int b) { return std::tie(height[b], a) < std::tie(height[a], b); });
    return order;
}

/// The stream where a vertex starts first; of equals, one that ends in a dependency.
int earliest(const Vertex& vertex, int device, std::deque<Stream>& streams, int width) {
    std::tuple<std::uint64_t, bool, bool> least{~std::uint64_t{0}, true, true};
    int best = 0;
    for (std::size_t at = 0; at < streams.size(); ++at) {
        const Stream& stream = streams[at];
        if (stream.device != device) continue;
        --width;
        const bool follows = std::any_of(vertex.deps.begin(), vertex.deps.end(), [&](Handle dep) {
            return dep.vertex->stream == &stream && dep.vertex->position == stream.position;
        });
        const auto cost = std::make_tuple(std::max(vertex.due, stream.due), !follows, true);
        if (cost < least) std::tie(least, best) = std::make_tuple(cost, static_cast<int>(at));
    }
    if (width <= 0 || least < std::make_tuple(vertex.due, true, false)) return best;
    streams.emplace_back().device = device;
    return static_cast<int>(streams.size()) - 1;
}

}  // namespace

std::vector<Item> dependencies(const std::vector<Captured>& tasks) {
    Planner planner;
    for (const Captured& task : tasks) planner.add(task);
    return std::move(planner.items);
}

std::vector<Turn> schedule(const std::vector<Item>& items, int width) {
    std::deque<Stream> streams;
    std::vector<Vertex> vertices(items.size());
    std::vector<Turn> turns;
    for (const int item : highest_first(items)) {
        Vertex& vertex = vertices[item];
        vertex.number = turns.size() + 1;
        for (const int dep : items[item].deps) {
            vertex.deps.push_back(vertices[dep].handle());
            vertex.due = std::max(vertex.due, vertices[dep].due);
        }
        Turn turn{item, earliest(vertex, items[item].device, streams, width), {}, false};
        for (const Handle dep : plan_waits(vertex.deps, streams[turn.stream])) {
            turns[dep.number - 1].records = true;
            turn.waits.push_back(turns[dep.number - 1].item);
        }
        streams[turn.stream].append(vertex, 1);
        turns.push_back(std::move(turn));
    }
    return turns;
}

}  // namespace streamsched
