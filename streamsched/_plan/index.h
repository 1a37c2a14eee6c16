// Finds the regions that overlap a given one, in time that grows with the logarithm of the others.
#pragma once

#include <memory>
#include <tuple>
#include <vector>

#include "_plan/box.h"

namespace streamsched {

/// A value for each region, in a treap whose nodes know their subtrees' bounds.
///
/// Neighbours of one pitch lie together. A subtree of one pitch is bounded by boxes, which tell the
/// tiles of an array apart, and any other only by addresses.
template <class Value> class Index {
    struct Key {
        /// The roundest address within the bounds, which regions with like bounds share.
        std::int64_t anchor;
        std::int64_t pitch;
    };

public:
    struct Entry {
        Region region;
        Value value{};
        std::unique_ptr<Entry> left, right;
        /// Of its subtree.
        std::uint32_t size = 1;
        /// Set by a user who has noted something about the subtree, and cleared when that changes.
        bool summarised = false;

    private:
        friend class Index;
        bool is_mixed() const { return least_pitch != most_pitch; }

        bool solid = false;
        bool all_solid = false;
        std::uint32_t priority = 0;
        Key key{};
        std::int64_t least_pitch = 0, most_pitch = 0;
        Box box{}, hull{}, core{};
        /// The outermost and the innermost of the subtree's bounds. The latter may cross.
        Run span{}, shared{};
    };

    bool empty() const { return !root_; }
    std::size_t size() const { return root_ ? root_->size : 0; }
    void clear() { root_.reset(); }

    /// The entry of a region, which is added if need be, and counts as changed.
    Entry& operator[](const Region& region) {
        bool added = false;
        return insert(root_, region, key_of(region), added);
    }

    /// Removes an entry that is there.
    void erase(const Entry& entry) { remove(root_, entry); }

    /// Calls `one(entry)` for the entries that overlap a region, maybe twice, until it returns
    /// true. Where all of a subtree overlaps, `all(root)` may return true to stand for those calls.
    /// So it may for a subtree of so many pitches that only its bounds were compared.
    template <class One, class All> bool search(const Region& region, One one, All all) {
        Probe probe(region);
        return descend(root_.get(), probe, one, all);
    }

    template <class One> bool search(const Region& region, One one) {
        return search(region, one, [](Entry&) { return false; });
    }

    /// The entries that overlap a region, once each.
    std::vector<Entry*> overlapping(const Region& region) {
        std::vector<Entry*> found;
        search(region, [&](Entry& entry) { return found.push_back(&entry), false; });
        std::sort(found.begin(), found.end(),
                  [](Entry* a, Entry* b) { return a->region < b->region; });
        found.erase(std::unique(found.begin(), found.end()), found.end());
        return found;
    }

    /// The entries that surely lie within a region. Among many pitches, a strided one may miss
    /// some.
    SmallVector<Entry*, 4> within(const Region& region) {
        SmallVector<Entry*, 4> found;
        Probe probe(region);
        gather(root_.get(), probe, found);
        return found;
    }

private:
    /// Tests count the visits.
    friend struct Visits;
    using Link = std::unique_ptr<Entry>;

    /// One search. No order tells unrelated strides apart, so it stops trying once it has met many.
    class Probe {
    public:
        const Region& region;

        explicit Probe(const Region& wanted) : region(wanted) {}

        bool meets(Run run) const { return run.start < region.stop && region.start < run.stop; }

        void note(std::int64_t pitch) {
            // A bit for each pitch, by Fibonacci hashing.
            const std::uint64_t bit = std::uint64_t{1}
                                      << (static_cast<std::uint64_t>(pitch) * golden >> 58U);
            count_ += (met_ & bit) == 0 ? 1 : 0;
            met_ |= bit;
        }

        /// It holds out longer for its own pitch, or a few odd strides would serialise all tiles.
        bool gives_up(const Entry& root) const {
            const std::int64_t pitch = pitch_of(region);
            const bool related = root.least_pitch <= pitch && pitch <= root.most_pitch;
            const bool close = root.shared.start < root.shared.stop || meets(root.shared);
            return close && count_ > (related ? most_pitches : many_pitches);
        }

    private:
        static constexpr std::uint64_t golden = 0x9E3779B97F4A7C15;
        static constexpr int many_pitches = 16;
        static constexpr int most_pitches = 32;

        std::uint64_t met_ = 0;
        int count_ = 0;
    };

    static Key key_of(const Region& region) {
        const auto last = static_cast<std::uint64_t>(region.stop - 1);
        std::uint64_t low = (static_cast<std::uint64_t>(region.start) ^ last) >> 1U;
        for (unsigned shift = 1; shift < 64; shift *= 2) low |= low >> shift;
        return {static_cast<std::int64_t>(last & ~low), pitch_of(region)};
    }

    static bool before(const Region& region, Key key, const Entry& other) {
        return std::tie(key.anchor, key.pitch, region) <
               std::tie(other.key.anchor, other.key.pitch, other.region);
    }

    static void update(Entry& entry) {
        entry.size = 1;
        entry.summarised = false;
        entry.all_solid = entry.solid;
        entry.least_pitch = entry.most_pitch = entry.key.pitch;
        entry.hull = entry.core = entry.box;
        entry.span = entry.shared = {entry.region.start, entry.region.stop};
        for (const Entry* child : {entry.left.get(), entry.right.get()}) {
            if (!child) continue;
            entry.size += child->size;
            entry.all_solid = entry.all_solid && child->all_solid;
            entry.least_pitch = std::min(entry.least_pitch, child->least_pitch);
            entry.most_pitch = std::max(entry.most_pitch, child->most_pitch);
            entry.hull = entry.hull.hull(child->hull);
            entry.core = entry.core.core(child->core);
            entry.span = {std::min(entry.span.start, child->span.start),
                          std::max(entry.span.stop, child->span.stop)};
            entry.shared = {std::max(entry.shared.start, child->shared.start),
                            std::min(entry.shared.stop, child->shared.stop)};
        }
    }

    Entry& insert(Link& link, const Region& region, Key key, bool& added) {
        if (!link) {
            const Outline outline(region, key.pitch);
            link = std::make_unique<Entry>();
            link->region = region;
            link->key = key;
            link->box = outline.hull();
            link->solid = outline.solid && outline.boxes.size() == 1;
            link->priority = draw();
            update(*link);
            added = true;
            return *link;
        }
        link->summarised = false;
        if (link->region == region) return *link;
        const bool lower = before(region, key, *link);
        Link& child = lower ? link->left : link->right;
        Entry& entry = insert(child, region, key, added);
        if (!added) return entry;
        if (child->priority > link->priority) {
            Link risen = std::move(child);
            Link& inner = lower ? risen->right : risen->left;
            child = std::move(inner);
            update(*link);
            inner = std::move(link);
            link = std::move(risen);
        }
        update(*link);
        return entry;
    }

    static void remove(Link& link, const Entry& entry) {
        if (link.get() == &entry) {
            link = merge(std::move(link->left), std::move(link->right));
            return;
        }
        remove(before(entry.region, entry.key, *link) ? link->left : link->right, entry);
        update(*link);
    }

    static Link merge(Link lower, Link upper) {
        if (!lower) return upper;
        if (!upper) return lower;
        if (lower->priority > upper->priority) {
            lower->right = merge(std::move(lower->right), std::move(upper));
            update(*lower);
            return lower;
        }
        upper->left = merge(std::move(lower), std::move(upper->left));
        update(*upper);
        return upper;
    }

    static bool holds_all(const Region& region, const Entry& root) {
        return region.axes.empty() && region.start <= root.span.start &&
               root.span.stop <= region.stop;
    }

    template <class One, class All> bool descend(Entry* entry, Probe& probe, One& one, All& all) {
        if (!entry || !probe.meets(entry->span)) return false;
        ++visits_;
        const Region& region = probe.region;
        if (probe.meets({entry->region.start, entry->region.stop})) probe.note(entry->key.pitch);
        if (!entry->is_mixed()) {
            const Outline outline(region, entry->key.pitch);
            return std::any_of(outline.boxes.begin(), outline.boxes.end(), [&](const Box& box) {
                return descend(entry, region, box, outline.solid, one, all);
            });
        }
        if ((holds_all(region, *entry) || probe.gives_up(*entry)) && all(*entry)) return false;
        return descend(entry->left.get(), probe, one, all) ||
               (entry->region.overlaps(region) && one(*entry)) ||
               descend(entry->right.get(), probe, one, all);
    }

    /// Goes on through a subtree of one pitch.
    template <class One, class All>
    bool descend(Entry* entry, const Region& region, const Box& box, bool solid, One& one,
                 All& all) {
        if (!entry || !box.meets(entry->hull)) return false;
        ++visits_;
        const bool all_overlap =
            holds_all(region, *entry) ||
            (solid && (box.holds(entry->hull) || (entry->all_solid && box.meets(entry->core))));
        if (all_overlap && all(*entry)) return false;
        return descend(entry->left.get(), region, box, solid, one, all) ||
               (box.meets(entry->box) && entry->region.overlaps(region) && one(*entry)) ||
               descend(entry->right.get(), region, box, solid, one, all);
    }

    void gather(Entry* entry, Probe& probe, SmallVector<Entry*, 4>& found) {
        const Region& region = probe.region;
        if (!entry || !probe.meets(entry->span)) return;
        if (entry->shared.start < region.start || region.stop < entry->shared.stop) return;
        ++visits_;
        if (!region.axes.empty()) probe.note(entry->key.pitch);
        if (!entry->is_mixed()) {
            gather(entry, region, Outline(region, entry->key.pitch).hull(), found);
        } else if (!probe.gives_up(*entry)) {
            gather(entry->left.get(), probe, found);
            if (region.covers(entry->region)) found.push_back(entry);
            gather(entry->right.get(), probe, found);
        }
    }

    void gather(Entry* entry, const Region& region, const Box& box, SmallVector<Entry*, 4>& found) {
        if (!entry || !box.meets(entry->hull) || !box.holds(entry->core)) return;
        ++visits_;
        gather(entry->left.get(), region, box, found);
        if (region.covers(entry->region)) found.push_back(entry);
        gather(entry->right.get(), region, box, found);
    }

    /// Xorshift, so that the same calls give the same tree.
    std::uint32_t draw() {
        seed_ ^= seed_ << 13U;
        seed_ ^= seed_ >> 17U;
        return seed_ ^= seed_ << 5U;
    }

    Link root_;
    std::uint64_t visits_ = 0;
    std::uint32_t seed_ = 2463534242U;
};

}  // namespace streamsched
