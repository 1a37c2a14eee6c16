// Regions, the index and poison, against sets of bytes.
#include <map>

#include "_plan/poison.h"
#include "shapes.h"

namespace streamsched {

struct Visits {
    template <class Value> static std::uint64_t of(const Index<Value>& index) {
        return index.visits_;
    }
    static std::uint64_t of(const Poison& poison) {
        return of(poison.stains_[0]) + of(poison.stains_[1]);
    }
};

namespace {

Region every(std::int64_t stride, std::int64_t start, std::int64_t count, std::int64_t run = 1) {
    Axes axes;
    axes.push_back({stride, count});
    return {start, run, axes};
}

void add_subtree(const Index<int>::Entry* entry, std::set<Region>& found) {
    if (!entry) return;
    found.insert(entry->region);
    add_subtree(entry->left.get(), found);
    add_subtree(entry->right.get(), found);
}

/// What a search yields to one who takes every subtree that it offers.
std::set<Region> search_in_bulk(Index<int>& index, const Region& region) {
    std::set<Region> found;
    index.search(
        region, [&](auto& entry) { return found.insert(entry.region), false; },
        [&](auto& root) { return add_subtree(&root, found), true; });
    return found;
}

}  // namespace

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
            const std::set<Region> stood_for = search_in_bulk(index, wanted);
            REQUIRE(std::includes(stood_for.begin(), stood_for.end(), found.begin(), found.end()));
            const Region bounds(wanted.start, wanted.stop - wanted.start);
            const auto lies_within = [&](const Region& region) { return bounds.covers(region); };
            REQUIRE(index.within(bounds).size() ==
                    std::count_if(held.begin(), held.end(), lies_within));
        }
    }
}

TEST_CASE("the work for many strides of one array grows as n log n") {
    using Shape = Region (*)(std::int64_t, Dice&);
    const Shape apart = [](std::int64_t at, Dice&) {
        return every(at + 2, (at * 7919 % 20011) << 16, 2);
    };
    const Shape from_the_start = [](std::int64_t at, Dice&) {
        return every(at + 2, 0, (1 << 24) / (at + 2));
    };
    const Shape interleaved = [](std::int64_t at, Dice&) { return every(20000 + at, at, 20); };
    const Shape wrapping = [](std::int64_t at, Dice&) { return every(at + 9, at + 8, 50, 4); };
    const Shape anywhere = [](std::int64_t, Dice& dice) {
        const int start = dice.between(0, 1 << 20);
        return every(dice.between(2, 1 << 16), start, dice.between(2, 30));
    };
    for (const Shape shape : {apart, from_the_start, interleaved, wrapping, anywhere}) {
        const auto work = [&](int count) {
            Dice dice(5);
            Index<int> index;
            for (int at = 0; at < count; ++at) {
                const Region region = shape(at, dice);
                index.within(region);
                index.search(
                    region, [](auto&) { return false; }, [](auto& root) { return root.size >= 8; });
                index[region];
            }
            return Visits::of(index);
        };
        CHECK(work(10000) < 20 * work(1000));  // Visiting every pitch gives 100.
    }
}

TEST_CASE("odd strides hide no conflict, and make none between columns or between arrays") {
    Index<int> index;
    const auto column = [](std::int64_t at) { return every(500, at, 100); };
    const Region elsewhere = every(7, 1 << 20, 100);
    for (int at = 0; at < 500; ++at) index[column(at)];
    index[elsewhere];
    for (int stride = 2; stride < 1000; stride += 3) {
        index[every(stride + (stride == 500 ? 1 : 0), 0, 50000 / stride)];
        const Region wanted = column(stride / 2);
        const std::set<Region> found = search_in_bulk(index, wanted);
        for (const auto* entry : index.overlapping(wanted))
            REQUIRE(found.count(entry->region) == 1);
        REQUIRE(found.count(elsewhere) == 0);
        const auto is_column = [](const Region& region) { return pitch_of(region) == 500; };
        if (stride < 90) REQUIRE(std::count_if(found.begin(), found.end(), is_column) == 1);
    }
}

TEST_CASE("a whole read finds the gravest of many stains without visiting them all") {
    const Ref<Cause> failure = make_ref<Cause>();
    const Ref<Cause> withdrawal = make_ref<Cause>();
    withdrawal->withdrawn = true;
    Poison poison;
    for (std::int64_t at = 0; at < 5000; ++at) poison.add(Region(2 * at, 1), *withdrawal, 1);
    for (const Cause* gravest : {withdrawal.get(), failure.get()}) {
        const std::uint64_t before = Visits::of(poison);
        CHECK(poison.find(Region(0, 10000), nullptr) == gravest);
        CHECK(Visits::of(poison) - before < 50);
        poison.add(Region(9999, 1), *failure, 2);
    }
    poison.expire(Region(0, 10000), 1);
    CHECK(poison.find(Region(0, 9999), nullptr) == nullptr);
    CHECK(!poison.empty());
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
            cause->withdrawn = turn % 3 != 0;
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
            const auto failed = [](std::uint64_t id) { return id % 3 == 0; };
            REQUIRE((found && !found->withdrawn) == std::any_of(met.begin(), met.end(), failed));
            const auto is_good = [](const auto& byte) { return byte.second == 0; };
            REQUIRE(poison.empty() == std::all_of(causes.begin(), causes.end(), is_good));
        }
    }
}

}  // namespace streamsched
