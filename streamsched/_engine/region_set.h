// Finds things by the bytes that they stand for.
#pragma once

#include "_plan/tracker.h"

namespace streamsched {

/// Its owner guards it, and keeps the things.
class RegionSet {
public:
    void add(const Place& place, void* thing) {
        index_[place.region].value.push_back({place.tracker.get(), thing});
    }

    void remove(const Place& place, void* thing) {
        auto& entry = index_[place.region];
        entry.value.erase_if([&](const Item& item) { return item.thing == thing; });
        if (entry.value.empty()) index_.erase(entry);
    }

    bool meets(const Place& place) {
        const auto shares = [&](const Item& item) { return item.tracker == place.tracker.get(); };
        return index_.search(place.region, [&](const auto& entry) {
            return std::any_of(entry.value.begin(), entry.value.end(), shares);
        });
    }

    /// By address, then in the order in which they came.
    std::vector<void*> overlapping(const Place& place) {
        std::vector<void*> found;
        for (const auto* entry : index_.overlapping(place.region)) {
            for (const Item& item : entry->value) {
                if (item.tracker == place.tracker.get()) found.push_back(item.thing);
            }
        }
        return found;
    }

private:
    struct Item {
        const Tracker* tracker;
        void* thing;
    };

    Index<SmallVector<Item, 1>> index_;
};

}  // namespace streamsched
