// <cooperative_groups.h>: the grid, the block, tiles and coalesced groups.

#pragma once

namespace streamsched {

STREAMSCHED_INLINE u64 volume(dim3 sizes) { return u64(sizes.x) * sizes.y * sizes.z; }
STREAMSCHED_INLINE u64 block_rank() {
    return (u64(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}

}  // namespace streamsched

namespace cooperative_groups {

// Any group. The others only give their members more exact types.
class thread_group {
public:
    using Mask = streamsched::Mask;
    enum class Kind { lanes, warps, block, grid };

    // A group is some lanes of the calling thread's warp, or else `threads` adjacent threads.
    thread_group(Kind kind, Mask lanes = 0, unsigned threads = 0)
        : kind_(kind), lanes_(lanes), threads_(threads) {}

    unsigned long long num_threads() const {
        if (kind_ == Kind::lanes) return __popcll(lanes_);
        return kind_ == Kind::grid ? threads_ * streamsched::volume(gridDim) : threads_;
    }
    unsigned long long size() const { return num_threads(); }

    unsigned long long thread_rank() const {
        if (kind_ == Kind::lanes) return __popcll(lanes_ & ((1ull << streamsched::lane()) - 1));
        if (kind_ == Kind::warps) return streamsched::thread() % threads_;
        return (kind_ == Kind::grid ? threads_ * streamsched::block_rank() : 0) +
               streamsched::thread();
    }

    void sync() const {
        if (kind_ == Kind::lanes) return __syncwarp(lanes_);
        if (kind_ == Kind::block) return __syncthreads();
        streamsched::Waiting waiting;
        if (kind_ == Kind::warps)
            streamsched_tile_barrier(streamsched::block, streamsched::thread(), threads_);
        else
            streamsched_grid_barrier(streamsched::block, streamsched::thread());
    }

    Kind kind_;
    Mask lanes_;
    unsigned threads_;
};

// A split barrier may do all its waiting in its second half.
struct __split_barrier : thread_group {
    using thread_group::thread_group;
    struct arrival_token {};
    arrival_token barrier_arrive() const { return {}; }
    void barrier_wait(arrival_token&&) const { sync(); }
};

struct grid_group : __split_barrier {
    grid_group() : __split_barrier(Kind::grid, 0, streamsched::volume(blockDim)) {}
    bool is_valid() const { return streamsched::block->cooperative; }
    static unsigned long long num_blocks() { return streamsched::volume(gridDim); }
    static unsigned long long block_rank() { return streamsched::block_rank(); }
    static dim3 dim_blocks() { return gridDim; }
    static dim3 group_dim() { return gridDim; }
    static dim3 block_index() { return blockIdx; }
    static dim3 dim_threads() {
        return {gridDim.x * blockDim.x, gridDim.y * blockDim.y, gridDim.z * blockDim.z};
    }
    static dim3 thread_index() {
        return {blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y,
                blockIdx.z * blockDim.z + threadIdx.z};
    }
};

struct thread_block : __split_barrier {
    thread_block() : __split_barrier(Kind::block, 0, size()) {}
    static void sync() { __syncthreads(); }
    static unsigned num_threads() { return streamsched::volume(blockDim); }
    static unsigned size() { return num_threads(); }
    static unsigned thread_rank() { return streamsched::thread(); }
    static dim3 group_index() { return blockIdx; }
    static dim3 thread_index() { return threadIdx; }
    static dim3 dim_threads() { return blockDim; }
    static dim3 group_dim() { return blockDim; }
};

// Tiles of several warps need no scratch memory here.
template <unsigned MaxBlockSize = 1024> struct block_tile_memory {};

// What tiles and coalesced groups share. Masks and sources count in ranks, not in lanes.
class __partition : public thread_group {
public:
    __partition(thread_group threads, unsigned rank, unsigned count)
        : thread_group(threads), rank_(rank), count_(count) {}

    unsigned num_threads() const { return thread_group::num_threads(); }
    unsigned size() const { return num_threads(); }
    unsigned thread_rank() const { return thread_group::thread_rank(); }
    unsigned meta_group_rank() const { return rank_; }
    unsigned meta_group_size() const { return count_; }

    // One thread calls `work(values, count)`, with a pointer to the value of each in order of
    // rank, while the others wait. Each gets back what has become of its own.
    template <class T, class Work> T together(T value, Work work) const {
        static thread_local T* values[STREAMSCHED_MAX_THREADS];
        // Lanes that have exited take no part, so the others close ranks.
        unsigned first = streamsched::thread() - thread_rank(), count = threads_;
        values[streamsched::thread()] = &value;
        if (kind_ == Kind::lanes) {
            Mask present = __ballot_sync(lanes_, 1);
            unsigned base = streamsched::thread() - streamsched::lane();
            if (streamsched::lane() == __builtin_ctzll(present)) {
                T* gathered[STREAMSCHED_WARP_SIZE];
                for (; present; present &= present - 1)
                    gathered[count++] = values[base + __builtin_ctzll(present)];
                work(gathered, count);
            }
        } else {
            sync();
            if (streamsched::thread() == first) work(values + first, count);
        }
        sync();
        return value;
    }

    template <class T> T shfl(T value, int source) const {
        if (kind_ == Kind::lanes) return from_lane(value, lane_of(unsigned(source) % size()));
        return together(value, [=](T** values, unsigned count) {
            for (unsigned i = 0; i < count; ++i) *values[i] = *values[source % count];
        });
    }
    template <class T> T shfl_up(T value, unsigned delta) const {
        unsigned rank = thread_rank();
        return from_lane(value, lane_of(delta <= rank ? rank - delta : rank));
    }
    template <class T> T shfl_down(T value, unsigned delta) const {
        unsigned rank = thread_rank();
        return from_lane(value, lane_of(delta < size() - rank ? rank + delta : rank));
    }

    int any(int vote) const {
        if (kind_ == Kind::lanes) return __any_sync(lanes_, vote);
        return together(vote != 0, [](bool** votes, unsigned count) {
            for (unsigned i = 1; i < count; ++i) *votes[0] |= *votes[i];
            for (unsigned i = 1; i < count; ++i) *votes[i] = *votes[0];
        });
    }
    int all(int vote) const { return !any(!vote); }
    Mask ballot(int vote) const { return as_ranks(__ballot_sync(lanes_, vote)); }
    template <class T> Mask match_any(T value) const {
        return as_ranks(__match_any_sync(lanes_, value));
    }
    template <class T> Mask match_all(T value, int& same) const {
        return as_ranks(__match_all_sync(lanes_, value, &same));
    }

protected:
    // Any type goes, a word at a time.
    template <class T> T from_lane(T value, int source) const {
        for (size_t done = 0; done < sizeof value; done += 8) {
            char* bytes = reinterpret_cast<char*>(&value) + done;
            size_t count = sizeof value - done < 8 ? sizeof value - done : 8;
            streamsched::u64 word = 0;
            __builtin_memcpy(&word, bytes, count);
            word = streamsched::shuffle(lanes_, word, source);
            __builtin_memcpy(bytes, &word, count);
        }
        return value;
    }

private:
    int lane_of(unsigned rank) const {
        Mask rest = lanes_;
        while (rank--) rest &= rest - 1;
        return __builtin_ctzll(rest);
    }

    Mask as_ranks(Mask lanes) const {
        Mask ranks = 0, bit = 1;
        for (Mask rest = lanes_; rest; rest &= rest - 1, bit <<= 1)
            if (lanes & rest & -rest) ranks |= bit;
        return ranks;
    }

    unsigned rank_, count_;
};

struct coalesced_group : __partition {
    explicit coalesced_group(Mask lanes, unsigned rank = 0, unsigned count = 1)
        : __partition({Kind::lanes, lanes}, rank, count) {}
};

template <unsigned Size, class Parent = void> struct thread_block_tile;

template <unsigned Size> struct thread_block_tile<Size, void> : __partition {
    static_assert(Size && Size <= 512 && !(Size & (Size - 1)),
                  "a tile's size is a power of two, up to 512");

    thread_block_tile(unsigned rank, unsigned count) : __partition(threads(), rank, count) {}
    static constexpr unsigned num_threads() { return Size; }
    static constexpr unsigned size() { return Size; }
    static unsigned thread_rank() { return streamsched::thread() % Size; }

    template <class T> T shfl_xor(T value, unsigned flip) const {
        static_assert(Size <= STREAMSCHED_WARP_SIZE, "shfl_xor needs a tile within one warp");
        int lane = streamsched::lane();
        return from_lane(value, flip < Size ? lane ^ flip : lane);
    }

private:
    static thread_group threads() {
        if constexpr (Size > STREAMSCHED_WARP_SIZE)
            return {Kind::warps, 0, Size};
        else
            return {Kind::lanes, Mask(~0ull >> (64 - Size) << (streamsched::lane() & -Size))};
    }
};

template <unsigned Size, class Parent> struct thread_block_tile : thread_block_tile<Size> {
    using thread_block_tile<Size>::thread_block_tile;
};

static inline grid_group this_grid() { return {}; }
static inline thread_block this_thread_block() { return {}; }
template <unsigned Size> thread_block this_thread_block(block_tile_memory<Size>&) { return {}; }
static inline thread_block_tile<1> this_thread() { return {0, 1}; }
static inline coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }

template <unsigned Size, class Parent>
thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
    return {parent.thread_rank() / Size, (parent.size() + Size - 1) / Size};
}

static inline coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
    if (!size || size > STREAMSCHED_WARP_SIZE || size & (size - 1))
        streamsched_fail(streamsched::block, STREAMSCHED_TRAP,
                         "tiled_partition takes a power of two within one warp, not %u", size);
    unsigned rank = parent.thread_rank(), count = parent.size(), first = rank / size * size;
    // Beyond one warp, ranks and lanes keep pace.
    bool is_lanes = parent.kind_ == thread_group::Kind::lanes;
    streamsched::Mask rest = is_lanes ? parent.lanes_ : -1, lanes = 0;
    for (unsigned i = first % STREAMSCHED_WARP_SIZE; i; --i) rest &= rest - 1;
    for (unsigned i = first; i < min(first + size, count); ++i, rest &= rest - 1)
        lanes |= rest & -rest;
    return coalesced_group(lanes, rank / size, (count + size - 1) / size);
}

static inline coalesced_group binary_partition(const __partition& parent, bool side) {
    auto lanes = __match_any_sync(parent.lanes_, int(side));
    return lanes == parent.lanes_ ? coalesced_group(lanes) : coalesced_group(lanes, side, 2);
}

template <class Label> coalesced_group labeled_partition(const __partition& parent, Label label) {
    if constexpr (__is_same(Label, bool)) return binary_partition(parent, label);
    auto lanes = __match_any_sync(parent.lanes_, label), leader = lanes & -lanes;
    auto leaders = __ballot_sync(parent.lanes_, leader >> streamsched::lane() & 1);
    return coalesced_group(lanes, __popcll(leaders & (leader - 1)), __popcll(leaders));
}

template <class Group> void sync(const Group& group) { group.sync(); }
template <class Group> auto thread_rank(const Group& group) { return group.thread_rank(); }
template <class Group> auto group_size(const Group& group) { return group.num_threads(); }

}  // namespace cooperative_groups
