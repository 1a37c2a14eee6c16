// Plans a whole captured graph at once.
#pragma once

#include <vector>

#include "_plan/tracker.h"

namespace streamsched {

struct Captured {
    Accesses accesses;
    /// Earlier tasks that it follows whatever it touches.
    std::vector<int> after;
    int device = 0;
};

/// A task or a join. Items name each other by their place in a list, which is in a legal order.
struct Item {
    /// Its place among the captured tasks, or -1 for a join.
    int task = -1;
    int device = 0;
    std::vector<int> deps;
};

/// The graph of some tasks, less the edges that nearby ones imply.
std::vector<Item> dependencies(const std::vector<Captured>& tasks);

/// An item's turn on one of the graph's own streams, which are numbered from 0.
struct Turn {
    int item = 0;
    int stream = 0;
    std::vector<int> waits;
    /// Whether a later turn waits for it.
    bool records = false;
};

/// List-schedules items onto at most `width` streams a device, longest remaining path first.
/// Durations are unknown, so every item counts as one unit of time.
std::vector<Turn> schedule(const std::vector<Item>& items, int width);

}  // namespace streamsched
