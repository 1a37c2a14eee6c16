#include "_engine/region_set.h"

namespace streamsched {

RegionSet::RegionSet() = default;
RegionSet::~RegionSet() = default;

void RegionSet::add(const Place& place, void* thing) {
    index_[place.region].value.push_back({place.tracker.get(), thing});
}

void RegionSet::remove(const Place& place, void* thing) {
    auto& entry = index_[place.region];
    entry.value.erase_if([&](const Item& item) { return item.thing == thing; });
    if (entry.value.empty()) index_.erase(entry);
}

bool RegionSet::meets(const Place& place) {
    const auto shares = [&](const Item& item) { return item.tracker == place.tracker.get(); };
    return index_.search(place.region, [&](const auto& entry) {
        return std::any_of(entry.value.begin(), entry.value.end(), shares);
    });
}

std::vector<void*> RegionSet::overlapping(const Place& place) {
    std::vector<void*> found;
    for (const auto* entry : index_.overlapping(place.region)) {
        for (const Item& item : entry->value) {
            if (item.tracker == place.tracker.get()) found.push_back(item.thing);
        }
    }
    return found;
}

}  // namespace streamsched
