// The free list against a mark on every unit.
#include "_memory/free_list.h"

#include "shapes.h"

namespace streamsched {
namespace {

constexpr std::uint64_t any_segment = ~std::uint64_t{0};

struct Unit {
    std::uint64_t segment = 0;
    bool taken = false;
    std::uint64_t fence = 0;
};

bool has_hole(const std::vector<Unit>& units, std::uint64_t size) {
    std::uint64_t run = 0;
    for (std::size_t at = 1; at < units.size() && run < size; ++at) {
        run = units[at].taken ? 0 : 1 + (units[at].segment == units[at - 1].segment ? run : 0);
    }
    return run == size;
}

}  // namespace

TEST_CASE("blocks never overlap, carry their fences, and merge again") {
    Dice dice(7);
    for (int round = 0; round < 60; ++round) {
        FreeList list;
        std::vector<Unit> units(1);
        for (int segment = 0; segment < 3; ++segment) {  // They touch, and must still not merge.
            const std::uint64_t start = units.size() * alignment;
            const int size = dice.between(1, 24);
            units.resize(units.size() + size, {start});
            list.grow(start, size * alignment);
        }
        std::vector<Block> blocks;
        for (std::uint64_t turn = 1; turn < 100 || !blocks.empty(); ++turn) {
            const bool gives = !blocks.empty() && (turn >= 100 || dice.one_in(2));
            const std::uint64_t size = dice.between(1, 8);
            if (gives) std::swap(dice.pick(blocks), blocks.back());
            Block block = gives ? blocks.back() : list.take(size * alignment, any_segment);
            if (!gives) REQUIRE((block.size != 0) == has_hole(units, size));
            for (std::uint64_t at = 0; at < block.size; at += alignment) {
                Unit& unit = units[(block.address + at) / alignment];
                REQUIRE(
                    (unit.segment == block.segment && std::exchange(unit.taken, !gives) == gives));
                const auto carried =
                    std::count(block.fences.begin(), block.fences.end(), unit.fence);
                if (!gives && unit.fence != 0) REQUIRE(carried == 1);
                if (gives) unit.fence = turn;
            }
            if (gives) {
                list.raise_fence(turn);
                block.fences = {turn};
                list.give(block);
                blocks.pop_back();
            } else if (block.size != 0) {
                blocks.push_back(block);
            }
        }
        for (std::uint64_t fence = 0; fence < 1000; ++fence) list.lower_fence(fence);
        CHECK(list.shed(any_segment).size() == 3);
        CHECK(list.reserved() == 0);
    }
}

TEST_CASE("a block comes from the smallest segment, and a range is held only within one") {
    FreeList list;
    list.grow(1024, 1024);
    list.grow(2048, 8192);
    list.take(8192 - 256, any_segment);
    CHECK(list.take(256, any_segment).segment == 1024);
    CHECK(list.take(768, 512).size == 0);
    CHECK((list.holds(1024, 2048) && !list.holds(2000, 2100) && !list.holds(1000, 1030)));
}

}  // namespace streamsched
