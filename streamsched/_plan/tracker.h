// Dependencies from the bytes that steps touch.
#pragma once

#include <atomic>
#include <memory>

#include "_plan/dag.h"
#include "_plan/index.h"
#include "_plan/poison.h"

namespace streamsched {

/// A mode is made of these bits.
enum ModeBit : std::uint8_t {
    /// The step needs the contents, so poisoned bytes fail it.
    reads = 1,
    /// The step replaces the contents, so it poisons them or mends them.
    writes = 2,
    /// The step conflicts with readers too.
    excludes = 4,
    /// The read does not need the bytes that the step's earlier accesses write.
    provisional = 8,
    /// Nobody passed the bytes, so withdrawing the step leaves them as good as they were.
    incidental = 16,
    /// If the step succeeds the bytes are good again, but if it does not they are no worse.
    mends = 32,
    /// The bytes only stand for some object.
    token = 64,
};

/// Makes a vertex that stands for several, which keeps N readers and M writers at N + M edges.
class Joiner {
public:
    virtual Handle join(const Handles& vertices) = 0;

protected:
    ~Joiner() = default;
};

/// The unfinished users of one allocation, or of one address space. Its engine's lock guards it.
///
/// An access to all of it takes no search while no part is in use.
class Tracker : public Counted {
public:
    explicit Tracker(Region whole = Region(0, address_limit));
    /// Not inline, or each Cython module would spend seconds compiling its own.
    ~Tracker();

    const Region& whole() const { return whole_; }

    /// Makes the newest vertex follow those that it conflicts with. All of a vertex's accesses come
    /// here before any goes to `note`, or a join could hold the vertex itself.
    void precede(Vertex& vertex, const Region& region, bool exclusive, Joiner& joiner);
    void note(Vertex& vertex, const Region& region, bool exclusive);
    /// Makes later users of a region follow an older vertex, which displaces no writer.
    void impose(Handle vertex, const Region& region);

    /// The vertices that a new user of the region would follow.
    Handles blockers(const Region& region, bool exclusive);
    bool is_idle() { return blockers(Region(0, address_limit), true).empty(); }

    /// A twin, on which only verdicts meet. The owner's interpreter guards this call.
    Ref<Tracker> shadow();

    /// Whether a step has ever named it. Its owner may ask without the lock.
    std::atomic<bool> was_used{false};
    /// Null unless some bytes are poisoned.
    std::unique_ptr<Poison> poison;

private:
    /// Those who use one region in one way.
    struct Users {
        Handles vertices;
        /// How many there may be before those that have left are dropped.
        std::uint32_t room = 0;

        void add(Vertex& vertex);
        void precede(Vertex& vertex, Joiner& joiner);
    };

    /// Those who use parts in one way.
    class Parts {
    public:
        void precede(Vertex& vertex, const Region& region, bool exclusive, bool noted_here,
                     Joiner& joiner);
        Users& operator[](const Region& region);
        void collect(const Region& region, Handles& found);

    private:
        struct Part {
            Users users;
            /// Stands for the users of the entry's subtree.
            Handle summary;
        };
        using Entry = Index<Part>::Entry;

        static void summarise(Entry* entry, Handles& found, Joiner& joiner);

        Index<Part> index_;
        std::size_t room_ = 0;
    };

    struct Slices {
        Parts writers, readers;
    };

    Users& users(const Region& region, bool exclusive);

    Region whole_;
    Users writers_, readers_;
    std::unique_ptr<Slices> slices_;
    Ref<Tracker> shadow_;
};

/// Some bytes of a tracker. Immutable.
struct Place : Counted {
    Ref<Tracker> tracker;
    Region region;

    Place(Ref<Tracker> of, Region bytes) : tracker(std::move(of)), region(std::move(bytes)) {}

    bool overlaps(const Place& other) const {
        return tracker.get() == other.tracker.get() && region.overlaps(other.region);
    }
};

/// A way of touching some bytes.
struct Access {
    Ref<Place> place;
    std::uint8_t mode = 0;

    bool has(ModeBit bit) const { return (mode & bit) != 0; }
    Handles blockers() const { return place->tracker->blockers(place->region, has(excludes)); }
};

using Accesses = SmallVector<Access, 2>;

inline void add_access(Accesses& accesses, const Ref<Place>& place, std::uint8_t mode) {
    accesses.push_back({place, mode});
}

/// The cause that poisons what these accesses read, if any.
Cause* find_poison(const Accesses& accesses);
/// Marks what they write as poisoned by a task, or as good again.
void add_poison(const Accesses& accesses, Cause& cause, std::uint64_t task);
void mend_poison(const Accesses& accesses, ModeBit bit);

}  // namespace streamsched
