// Regions, the index and poison, against sets of bytes.
#include <map>

#include "_plan/poison.h"
#include "shapes.h"

namespace streamsched {

TEST_CASE("rectangles of one array overlap exactly when they share a byte") {
    Dice dice(1);
    for (int turn = 0; turn < 3000; ++turn) {
        const View array = View::packed(dice, 1 + (turn % 4), 6);
        const View one = array.rectangle(dice);
        const View other = array.rectangle(dice);
        REQUIRE(one.region().overlaps(other.region()) == meet(one.bytes(), other.bytes()));
        REQUIRE(one.region().covers(one.region()));
        REQUIRE(array.region().covers(one.region()));
    }
}

TEST_CASE("whatever the strides, a region has its view's bytes and misses no conflict") {
    Dice dice(2);
    for (int turn = 0; turn < 3000; ++turn) {
        const View array = View::packed(dice, 1 + (turn % 3), 6);
        const View one = array.any(dice);
        const View other = array.any(dice);
        const ByteSet ours = one.bytes();
        const ByteSet theirs = other.bytes();
        REQUIRE(bytes_of(one.region()) == ours);
        REQUIRE(one.region().stop == *ours.rbegin() + 1);
        if (meet(ours, theirs)) REQUIRE(one.region().overlaps(other.region()));
        if (one.region().covers(other.region())) {
            REQUIRE(std::includes(ours.begin(), ours.end(), theirs.begin(), theirs.end()));
        }
        const auto next = ours.lower_bound(other.address);
        const Run run = one.region().run_from(other.address);
        REQUIRE(run.start == (next == ours.end() ? address_limit : *next));
    }
}

TEST_CASE("tiles of a large array are told apart, and a search that is cut short is a conflict") {
    const auto rows = [](std::int64_t start, std::int64_t run, std::int64_t stride) {
        Axes axes;
        axes.push_back({stride, 100000});
        return Region(start, run, axes);
    };
    CHECK(!rows(0, 4096, 1 << 20).overlaps(rows(4096, 4096, 1 << 20)));
    CHECK(rows(0, 1, 6).overlaps(rows(1, 1, 10)));
}

TEST_CASE("the index finds what brute force does") {
    Dice dice(3);
    for (int round = 0; round < 18; ++round) {
        const int ndim = 1 + (round % 3);
        const View array = View::packed(dice, ndim, ndim == 1 ? 900 : 60 / ndim);
        Index<int> index;
        std::set<Region> held;
        for (int turn = 0; turn < 200; ++turn) {
            const Region added = array.any(dice, 4).region();
            held.insert(index[added].region);
            if (dice.one_in(5)) {
                index.erase(index[*held.begin()]);
                held.erase(held.begin());
            }
            const Region wanted = array.any(dice).region();
            std::vector<Region> expected;
            std::copy_if(held.begin(), held.end(), std::back_inserter(expected),
                         [&](const Region& region) { return region.overlaps(wanted); });
            std::vector<Region> found;
            for (const auto* entry : index.overlapping(wanted)) found.push_back(entry->region);
            REQUIRE(found == expected);
            REQUIRE(index.size() == held.size());
        }
    }
}

TEST_CASE("poison is exact to the byte") {
    Dice dice(4);
    for (int round = 0; round < 150; ++round) {
        const View array = View::packed(dice, 1 + (round % 3), 6);
        Poison poison;
        std::map<std::int64_t, std::uint64_t> causes;
        for (std::uint64_t turn = 1; turn < 30; ++turn) {
            const View written = array.any(dice);
            const Ref<Cause> cause = make_ref<Cause>();
            cause->id = dice.one_in(4) ? turn : 0;
            cause->id != 0 ? poison.add(written.region(), *cause, turn)
                           : poison.mend(written.region());
            for (const std::int64_t byte : written.bytes()) causes[byte] = cause->id;

            const View read = array.any(dice);
            const View skipped = array.any(dice);
            Cover exempt;
            exempt.add(skipped.region());
            const ByteSet exempted = skipped.bytes();
            std::set<std::uint64_t> met;
            for (const std::int64_t byte : read.bytes()) {
                if (causes[byte] != 0 && exempted.count(byte) == 0) met.insert(causes[byte]);
            }
            const Cause* found = poison.find(read.region(), &exempt);
            REQUIRE((found ? met.count(found->id) == 1 : met.empty()));
            const auto is_good = [](const auto& byte) { return byte.second == 0; };
            REQUIRE(poison.empty() == std::all_of(causes.begin(), causes.end(), is_good));
        }
    }
}

}  // namespace streamsched
