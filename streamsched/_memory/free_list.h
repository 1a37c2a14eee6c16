// Carves blocks out of large allocations. Pure bookkeeping.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

namespace streamsched {

constexpr std::uint64_t alignment = 256;

constexpr std::uint64_t aligned(std::uint64_t nbytes) {
    return (nbytes + alignment - 1) / alignment * alignment;
}

struct Block {
    std::uint64_t address = 0;
    /// 0 for no block.
    std::uint64_t size = 0;
    /// The address of the allocation that it is part of.
    std::uint64_t segment = 0;
    /// Stand for the work that may still use it for an earlier owner.
    std::vector<std::uint64_t> fences;
};

/// Best fit, splitting on the way out and merging on the way back. Its owner guards it.
class FreeList {
public:
    std::uint64_t reserved() const { return reserved_; }
    std::vector<std::uint64_t> segments() const;
    bool holds(std::uint64_t start, std::uint64_t stop) const;

    void grow(std::uint64_t address, std::uint64_t size);
    /// A block of exactly this aligned size, from a segment that is no larger than `largest`.
    Block take(std::uint64_t size, std::uint64_t largest);
    void give(Block block);

    /// Removes the segments under a size that nothing uses, and returns their addresses.
    std::vector<std::uint64_t> shed(std::uint64_t below);
    /// Removes a segment, whatever is in it. No block may be taken or given after that.
    void forget(std::uint64_t segment);

    void raise_fence(std::uint64_t fence) { standing_.insert(fence); }
    void lower_fence(std::uint64_t fence) { standing_.erase(fence); }

private:
    struct Key {
        /// Segments within a factor of two in size are of one rank.
        int rank;
        std::uint64_t size, address;

        bool operator<(const Key& other) const;
    };
    using Blocks = std::map<std::uint64_t, Block>;

    Key key_of(const Block& block) const;
    void link(Block block);
    Block unlink(Blocks::iterator place);
    void drop_lowered(Block& block) const;

    /// Sizes by address.
    std::map<std::uint64_t, std::uint64_t> segments_;
    std::uint64_t reserved_ = 0;
    Blocks by_address_;
    std::set<Key> by_size_;
    std::set<std::uint64_t> standing_;
};

}  // namespace streamsched
