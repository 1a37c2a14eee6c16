// Finds things by the bytes that they stand for.
#pragma once

#include "_plan/tracker.h"

namespace streamsched {

/// Its owner guards it, and keeps the things.
class RegionSet {
public:
    RegionSet();
    ~RegionSet();

    void add(const Place& place, void* thing);
    void remove(const Place& place, void* thing);
    bool meets(const Place& place);
    /// By address, then in the order in which they came.
    std::vector<void*> overlapping(const Place& place);

private:
    struct Item {
        const Tracker* tracker;
        void* thing;
    };

    Index<SmallVector<Item, 1>> index_;
};

}  // namespace streamsched
