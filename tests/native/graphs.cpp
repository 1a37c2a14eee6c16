// Dependencies and waits order every conflict, with few edges.
#include <bitset>
#include <functional>
#include <ostream>

#include "_plan/schedule.h"
#include "shapes.h"

namespace streamsched {
namespace {

using Ancestors = std::bitset<512>;

Access access(const Ref<Tracker>& tracker, const Region& region, bool exclusive) {
    return {make_ref<Place>(tracker, region), exclusive ? excludes : reads};
}

std::vector<Captured> random_tasks(Dice& dice, int count) {
    std::vector<std::pair<View, Ref<Tracker>>> arrays;
    for (int more = dice.between(1, 3); more > 0; --more) {
        const View array = View::packed(dice, dice.between(1, 2), 14);
        arrays.emplace_back(array, make_ref<Tracker>(array.region()));
    }
    std::vector<Captured> tasks(count);
    const int readers = dice.between(2, 12);
    for (Captured& task : tasks) {
        for (int more = dice.between(1, 2); more > 0; --more) {
            const auto& [array, tracker] = dice.pick(arrays);
            const View view =
                dice.one_in(8) ? array : array.rectangle(dice, dice.one_in(3) ? 14 : 2);
            task.accesses.push_back(access(tracker, view.region(), dice.one_in(readers)));
        }
    }
    return tasks;
}

bool conflict(const Captured& one, const Captured& other) {
    return std::any_of(one.accesses.begin(), one.accesses.end(), [&](const Access& a) {
        return std::any_of(other.accesses.begin(), other.accesses.end(), [&](const Access& b) {
            return (a.has(excludes) || b.has(excludes)) && a.place->overlaps(*b.place);
        });
    });
}

using Workload = std::function<Region(int task, int count)>;

/// The edges for each task, where the first and then the second workload run, or they take turns.
double edges_each(const Workload& first, bool writes_first, const Workload& second, bool in_turn,
                  int count) {
    const Ref<Tracker> tracker = make_ref<Tracker>(Region(0, std::int64_t{1} << 40));
    std::vector<Captured> tasks(2 * static_cast<std::size_t>(count));
    for (int at = 0; at < count; ++at) {
        tasks[in_turn ? 2 * at : at].accesses.push_back(
            access(tracker, first(at, count), writes_first));
        tasks[in_turn ? (2 * at) + 1 : count + at].accesses.push_back(
            access(tracker, second(at, count), !writes_first));
    }
    std::size_t edges = 0;
    for (const Item& item : dependencies(tasks)) edges += item.deps.size();
    return static_cast<double>(edges) / count;
}

Region columns(std::int64_t first, std::int64_t count) {
    Axes axes;
    axes.push_back({1 << 20, 50});
    return {first * 4, count * 4, axes};
}

}  // namespace

TEST_CASE("a graph orders exactly what conflicts, and has no edge that others imply") {
    Dice dice(5);
    for (int round = 0; round < 60; ++round) {
        const std::vector<Captured> tasks = random_tasks(dice, 120);
        std::vector<Ancestors> expected(tasks.size());
        for (std::size_t task = 0; task < tasks.size(); ++task) {
            for (std::size_t earlier = 0; earlier < task; ++earlier) {
                if (conflict(tasks[earlier], tasks[task]))
                    (expected[task] |= expected[earlier]).set(earlier);
            }
        }
        const std::vector<Item> items = dependencies(tasks);
        std::vector<Ancestors> by_task(items.size());
        std::vector<Ancestors> by_item(items.size());
        for (std::size_t at = 0; at < items.size(); ++at) {
            for (const int dep : items[at].deps) by_item[at] |= by_item[dep];
            for (const int dep : items[at].deps) {
                REQUIRE(!by_item[at][dep]);
                by_item[at].set(dep);
                by_task[at] |= by_task[dep];
                if (items[dep].task >= 0) by_task[at].set(items[dep].task);
            }
            if (items[at].task >= 0) REQUIRE(by_task[at] == expected[items[at].task]);
        }
    }
}

TEST_CASE("a schedule keeps the order with no needless wait or record") {
    Dice dice(6);
    for (int round = 0; round < 60; ++round) {
        const int width = 1 + (round % 5);
        const std::vector<Item> items = dependencies(random_tasks(dice, 50));
        const std::vector<Turn> turns = schedule(items, width);
        std::vector<Ancestors> before(items.size());
        std::vector<Ancestors> on_stream(width);
        Ancestors awaited;
        for (const Turn& turn : turns) {
            Ancestors& known = on_stream.at(turn.stream);
            for (const int other : turn.waits) known |= before[other];
            for (const int other : turn.waits) {
                REQUIRE(!known[other]);
                awaited.set(other);
                known.set(other);
            }
            for (const int dep : items[turn.item].deps) REQUIRE(known[dep]);
            before[turn.item] = known;
            known.set(turn.item);
        }
        for (const Turn& turn : turns) REQUIRE(turn.records == awaited[turn.item]);
    }
}

TEST_CASE("independent chains each get a stream and no wait") {
    std::vector<Item> items(12);
    for (int at = 3; at < 12; ++at) items[at].deps = {at - 3};
    for (const Turn& turn : schedule(items, 4)) {
        CHECK(turn.stream == turn.item % 3);
        CHECK(turn.waits.empty());
    }
}

TEST_CASE("four times the tasks have little more than four times the edges") {
    const Workload row = [](int at, int) { return Region(std::int64_t{64} * at, 64); };
    const Workload rows_so_far = [](int at, int) { return Region(0, std::int64_t{64} * (at + 1)); };
    const Workload all_rows = [](int, int count) { return Region(0, std::int64_t{64} * count); };
    const Workload sliding = [](int at, int count) { return Region(at, std::int64_t{32} * count); };
    const Workload column = [](int at, int) { return columns(at, 1); };
    const Workload columns_so_far = [](int at, int) { return columns(0, at + 1); };
    const std::vector<std::tuple<Workload, bool, Workload, bool>> cases{
        {row, true, rows_so_far, true}, {row, true, all_rows, false},
        {all_rows, false, row, false},  {rows_so_far, false, row, false},
        {row, true, sliding, false},    {column, true, columns_so_far, true},
    };
    for (const auto& [first, writes_first, second, in_turn] : cases) {
        const double many = edges_each(first, writes_first, second, in_turn, 2000);
        CHECK(many < 1.5 * edges_each(first, writes_first, second, in_turn, 500));
        CHECK(many < 50);
    }
}

}  // namespace streamsched
