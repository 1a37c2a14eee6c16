#include "_memory/free_list.h"

#include <algorithm>
#include <tuple>

namespace streamsched {
namespace {

int rank_of(std::uint64_t size) {
    int rank = 0;
    for (int shift = 32; shift > 0; shift /= 2) {
        if (size >> (rank + shift) != 0) rank += shift;
    }
    return rank;
}

}  // namespace

bool FreeList::Key::operator<(const Key& other) const {
    return std::tie(rank, size, address) < std::tie(other.rank, other.size, other.address);
}

std::vector<std::uint64_t> FreeList::segments() const {
    std::vector<std::uint64_t> addresses;
    addresses.reserve(segments_.size());
    for (const auto& [address, size] : segments_) addresses.push_back(address);
    return addresses;
}

bool FreeList::holds(std::uint64_t start, std::uint64_t stop) const {
    auto segment = segments_.upper_bound(start);
    if (segment == segments_.begin()) return false;
    --segment;
    return stop <= segment->first + segment->second;
}

void FreeList::grow(std::uint64_t address, std::uint64_t size) {
    segments_[address] = size;
    reserved_ += size;
    link({address, size, address, {}});
}

Block FreeList::take(std::uint64_t size, std::uint64_t largest) {
    // The smallest segments first, so that a block that lives on pins as little as can be.
    auto fit = by_size_.lower_bound({rank_of(size), size, 0});
    while (fit != by_size_.end() && fit->size < size)
        fit = by_size_.lower_bound({fit->rank, size, 0});
    if (fit == by_size_.end()) return {};
    const auto place = by_address_.find(fit->address);
    if (segments_.at(place->second.segment) > largest) return {};
    Block block = unlink(place);
    drop_lowered(block);
    if (block.size > size)
        link({block.address + size, block.size - size, block.segment, block.fences});
    block.size = size;
    return block;
}

void FreeList::give(Block block) {
    const auto absorb = [&](Blocks::iterator place) {
        const Block neighbour = unlink(place);
        block.address = std::min(block.address, neighbour.address);
        block.size += neighbour.size;
        block.fences.insert(block.fences.end(), neighbour.fences.begin(), neighbour.fences.end());
    };
    const auto above = by_address_.upper_bound(block.address);
    const auto below = above == by_address_.begin() ? by_address_.end() : std::prev(above);
    const auto touches = [&](Blocks::iterator place) {
        if (place == by_address_.end() || place->second.segment != block.segment) return false;
        return place->first == block.address + block.size ||
               place->first + place->second.size == block.address;
    };
    if (touches(above)) absorb(above);
    if (touches(below)) absorb(below);
    drop_lowered(block);
    link(std::move(block));
}

std::vector<std::uint64_t> FreeList::shed(std::uint64_t below) {
    std::vector<std::uint64_t> idle;
    for (const auto& [address, size] : segments_) {
        const auto place = by_address_.find(address);
        if (size >= below || place == by_address_.end() || place->second.size != size) continue;
        drop_lowered(place->second);
        if (!place->second.fences.empty()) continue;
        unlink(place);
        idle.push_back(address);
    }
    for (const std::uint64_t address : idle) forget(address);
    return idle;
}

void FreeList::forget(std::uint64_t segment) {
    reserved_ -= segments_.at(segment);
    segments_.erase(segment);
}

FreeList::Key FreeList::key_of(const Block& block) const {
    return {rank_of(segments_.at(block.segment)), block.size, block.address};
}

void FreeList::link(Block block) {
    by_size_.insert(key_of(block));
    by_address_.emplace(block.address, std::move(block));
}

Block FreeList::unlink(Blocks::iterator place) {
    by_size_.erase(key_of(place->second));
    return std::move(by_address_.extract(place).mapped());
}

void FreeList::drop_lowered(Block& block) const {
    std::vector<std::uint64_t>& fences = block.fences;
    const auto lowered = [&](std::uint64_t fence) { return standing_.count(fence) == 0; };
    fences.erase(std::remove_if(fences.begin(), fences.end(), lowered), fences.end());
    std::sort(fences.begin(), fences.end());
    fences.erase(std::unique(fences.begin(), fences.end()), fences.end());
}

}  // namespace streamsched
