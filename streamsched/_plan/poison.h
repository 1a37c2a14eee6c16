// Which bytes a failed or withdrawn task should have written, exactly.
#pragma once

#include <array>
#include <variant>

#include "_plan/index.h"
#include "_plan/ref.h"

namespace streamsched {

/// Why something did not run. Immutable.
struct Cause : Counted {
    std::uint64_t id = 0;
    bool withdrawn = false;

    virtual ~Cause() = default;
};

/// Of two causes, either of which may be null, a real failure sooner than a withdrawal.
inline Cause* graver(Cause* first, Cause* second) {
    return !first || (first->withdrawn && second && !second->withdrawn) ? second : first;
}

/// A union of regions. Neighbours of one shape are merged, so channels and columns add up to one.
class Cover {
public:
    void add(Region region);
    bool holds(const Region& region);
    /// The end of a run that has this byte, or else the address itself.
    std::int64_t past(std::int64_t address);

private:
    Index<std::monostate> regions_;
};

/// The poisoned bytes of one address space.
class Poison {
public:
    bool empty() const { return stains_[0].empty() && stains_[1].empty(); }
    /// `task` is the number of the one that should have written it.
    void add(const Region& region, Cause& cause, std::uint64_t task);
    /// Notes that a region has been written again.
    void mend(const Region& region);
    /// Undoes an `add`, because the memory is gone.
    void expire(const Region& region, std::uint64_t task);
    /// The cause that a reader of the region would meet, if it skipped `exempt`.
    Cause* find(const Region& region, Cover* exempt);

private:
    friend struct Visits;

    struct Stain {
        Ref<Cause> cause;
        std::uint64_t task = 0;
        Cover mended;
        /// All below this address is mended.
        std::int64_t first = 0;
    };
    using Entry = Index<Stain>::Entry;

    static std::int64_t first_in(Entry& stain, const Region& region, Cover* exempt);

    /// Of failures, and then of withdrawals, so that the first one found is the gravest.
    std::array<Index<Stain>, 2> stains_;
};

}  // namespace streamsched
