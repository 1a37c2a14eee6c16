// Finds the regions that overlap a given one, in time that grows with the logarithm of the others.
#pragma once

#include <memory>
#include <vector>

#include "_plan/box.h"

namespace streamsched {

/// A value for each region: one treap for each pitch, whose nodes know their subtrees' bounds.
template <class Value> class Index {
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
        bool solid = false;
        bool all_solid = false;
        std::uint32_t priority = 0;
        Box box{}, hull{}, core{};
        Run span{};
    };

    bool empty() const { return size_ == 0; }
    std::size_t size() const { return size_; }

    void clear() {
        trees_.clear();
        size_ = 0;
    }

    /// The entry of a region, which is added if need be, and counts as changed.
    Entry& operator[](const Region& region) {
        const std::int64_t pitch = pitch_of(region);
        auto tree = find_tree(pitch);
        if (tree == trees_.end()) tree = trees_.insert(tree, Tree{pitch, nullptr});
        return insert(tree->root, region, pitch);
    }

    /// Removes an entry that is there.
    void erase(const Entry& entry) {
        const auto tree = find_tree(pitch_of(entry.region));
        remove(tree->root, entry);
        --size_;
        if (!tree->root) trees_.erase(tree);
    }

    /// Calls `one(entry)` for the entries that overlap a region, maybe twice, until it returns
    /// true. Where all of a subtree overlaps, `all(root)` may return true to stand for those calls.
    template <class One, class All> bool search(const Region& region, One one, All all) {
        for (Tree& tree : trees_) {
            const Outline outline(region, tree.pitch);
            for (const Box& box : outline.boxes) {
                if (descend(tree.root.get(), region, box, outline.solid, one, all)) return true;
            }
        }
        return false;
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

    /// The entries that surely lie within a region.
    SmallVector<Entry*, 4> within(const Region& region) {
        SmallVector<Entry*, 4> found;
        for (Tree& tree : trees_) {
            gather(tree.root.get(), region, Outline(region, tree.pitch).hull(), found);
        }
        return found;
    }

private:
    using Link = std::unique_ptr<Entry>;

    struct Tree {
        std::int64_t pitch;
        Link root;
    };

    auto find_tree(std::int64_t pitch) {
        const auto fits = [&](const Tree& tree) { return tree.pitch == pitch; };
        return std::find_if(trees_.begin(), trees_.end(), fits);
    }

    static void update(Entry& entry) {
        entry.size = 1;
        entry.summarised = false;
        entry.all_solid = entry.solid;
        entry.hull = entry.core = entry.box;
        entry.span = {entry.region.start, entry.region.stop};
        for (const Entry* child : {entry.left.get(), entry.right.get()}) {
            if (!child) continue;
            entry.size += child->size;
            entry.all_solid = entry.all_solid && child->all_solid;
            entry.hull = entry.hull.hull(child->hull);
            entry.core = entry.core.core(child->core);
            entry.span = {std::min(entry.span.start, child->span.start),
                          std::max(entry.span.stop, child->span.stop)};
        }
    }

    Entry& insert(Link& link, const Region& region, std::int64_t pitch) {
        if (!link) {
            const Outline outline(region, pitch);
            link = std::make_unique<Entry>();
            link->region = region;
            link->box = outline.hull();
            link->solid = outline.solid;
            link->priority = draw();
            update(*link);
            ++size_;
            return *link;
        }
        link->summarised = false;
        if (link->region == region) return *link;
        const bool lower = region < link->region;
        Link& child = lower ? link->left : link->right;
        const std::size_t before = size_;
        Entry& entry = insert(child, region, pitch);
        if (size_ == before) return entry;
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
        remove(entry.region < link->region ? link->left : link->right, entry);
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

    static bool all_overlap(const Entry& root, const Region& region, const Box& box, bool solid) {
        if (region.axes.empty() && region.start <= root.span.start &&
            root.span.stop <= region.stop) {
            return true;
        }
        return solid && (box.holds(root.hull) || (root.all_solid && box.meets(root.core)));
    }

    template <class One, class All>
    static bool descend(Entry* entry, const Region& region, const Box& box, bool solid, One& one,
                        All& all) {
        if (!entry || !box.meets(entry->hull)) return false;
        if (all_overlap(*entry, region, box, solid) && all(*entry)) return false;
        return descend(entry->left.get(), region, box, solid, one, all) ||
               (box.meets(entry->box) && entry->region.overlaps(region) && one(*entry)) ||
               descend(entry->right.get(), region, box, solid, one, all);
    }

    static void gather(Entry* entry, const Region& region, const Box& box,
                       SmallVector<Entry*, 4>& found) {
        if (!entry || !box.meets(entry->hull) || !box.holds(entry->core)) return;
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

    std::vector<Tree> trees_;
    std::size_t size_ = 0;
    std::uint32_t seed_ = 2463534242U;
};

}  // namespace streamsched
