#include "_plan/poison.h"

namespace streamsched {

void Cover::add(Region region) {
    if (holds(region)) return;
    for (;;) {
        Region widened = region;
        widened.start = std::max<std::int64_t>(region.start - 1, 0);
        widened.run += 2;
        widened.stop = widened.start + extent(widened.run, region.axes.begin(), region.axes.end());
        Index<std::monostate>::Entry* neighbour = nullptr;
        const bool found = regions_.search(widened, [&](auto& entry) {
            const Region& other = entry.region;
            neighbour = &entry;
            return other.same_axes(region) && other.start <= region.start + region.run &&
                   region.start <= other.start + other.run;
        });
        if (!found) break;
        const Region& other = neighbour->region;
        const std::int64_t start = std::min(region.start, other.start);
        const std::int64_t stop = std::max(region.start + region.run, other.start + other.run);
        region = Region(start, stop - start, region.axes);
        regions_.erase(*neighbour);
    }
    regions_[region];
}

bool Cover::holds(const Region& region) {
    return regions_.search(region, [&](auto& entry) { return entry.region.covers(region); });
}

std::int64_t Cover::past(std::int64_t address) {
    std::int64_t end = address;
    regions_.search(Region(address, 1), [&](auto& entry) {
        const Run run = entry.region.run_from(address);
        if (run.start == address) end = std::max(end, run.stop);
        return false;
    });
    return end;
}

void Poison::add(const Region& region, Cause& cause, std::uint64_t task) {
    mend(region);
    Stain& stain = stains_[cause.withdrawn ? 1 : 0][region].value;
    stain.cause = Ref<Cause>(&cause);
    stain.task = task;
}

void Poison::mend(const Region& region) {
    for (Index<Stain>& stains : stains_) {
        for (Entry* stain : stains.overlapping(region)) {
            if (!region.covers(stain->region)) {
                stain->value.mended.add(region);
                stain->value.first = first_in(*stain, stain->region, nullptr);
                if (stain->value.first != address_limit) continue;
            }
            stains.erase(*stain);
        }
    }
}

void Poison::expire(const Region& region, std::uint64_t task) {
    for (Index<Stain>& stains : stains_) {
        for (const Entry* stain : stains.overlapping(region)) {
            if (stain->value.task == task && region.covers(stain->region)) stains.erase(*stain);
        }
    }
}

Cause* Poison::find(const Region& region, Cover* exempt) {
    Cause* found = nullptr;
    if (exempt && exempt->holds(region)) return found;
    const auto is_met = [&](Entry& stain) {
        if (first_in(stain, region, exempt) != address_limit) found = stain.value.cause.get();
        return found != nullptr;
    };
    for (Index<Stain>& stains : stains_) {
        if (stains.search(region, is_met)) break;
    }
    return found;
}

/// The lowest byte of a region that a stain still poisons, or `address_limit`.
std::int64_t Poison::first_in(Entry& stain, const Region& region, Cover* exempt) {
    Cover& mended = stain.value.mended;
    if (mended.holds(region)) return address_limit;
    std::int64_t address = stain.value.first;
    for (;;) {
        std::int64_t next = region.run_from(stain.region.run_from(address).start).start;
        if (next == address_limit) return next;
        next = mended.past(next);
        if (exempt) next = exempt->past(next);
        if (next == address) return address;
        address = next;
    }
}

}  // namespace streamsched
