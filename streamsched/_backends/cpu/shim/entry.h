// Turns a kernel into the C entry point and the description that abi.h promises.

template <int Index, class Signature>
__attribute__((visibility("default"))) void streamsched_probe() {}

// Each kernel declares its own, which hides this one.
struct streamsched_scope;

namespace streamsched {

// Globals and __shared__ declarations enlist themselves when the library is loaded.

inline const streamsched_symbol* symbols;

struct Symbol : streamsched_symbol {
    template <class T>
    Symbol(const char* name, T* address, bool in_constant_space)
        : streamsched_symbol{name,
                             (void*)address,
                             sizeof(T),
                             !streamsched_traits::Element<T>::constant,
                             in_constant_space || streamsched_traits::Element<T>::constant,
                             symbols} {
        symbols = this;
    }
};

struct Shared {
    static inline const Shared* all;
    const void* scope;
    unsigned declaration, bytes;
    const Shared* next = all;
    Shared(const void* scope, unsigned declaration, unsigned bytes)
        : scope(scope), declaration(declaration), bytes(bytes) {
        all = this;
    }
};

template <class Scope> inline char identity;

template <class Scope, unsigned Declaration, size_t Bytes> struct SharedIn {
    static_assert(Bytes <= 48 * 1024, "static __shared__ memory is limited to 48 KiB; "
                                      "use extern __shared__ for more");
    static inline const Shared entry{&identity<Scope>, Declaration, Bytes};
};

// While `describing`, a kernel calls `describe` and returns. Only from inside can one instance of a
// template be told from another, and its launch bounds be worked out.
STREAMSCHED_STATE thread_local bool describing;
STREAMSCHED_STATE const void* described_scope;
STREAMSCHED_STATE unsigned described_bounds;

template <class Scope>
STREAMSCHED_INLINE void describe(unsigned bounds = STREAMSCHED_MAX_THREADS, unsigned = 0,
                                 unsigned = 0) {
    described_scope = &identity<Scope>;
    described_bounds =
        bounds && bounds < STREAMSCHED_MAX_THREADS ? bounds : STREAMSCHED_MAX_THREADS;
}

// Outside the kernel's own body, the smallest instance counts: no legal launch is then refused.
static inline unsigned shared_bytes(const unsigned* reached) {
    unsigned total = 0;
    for (; *reached; ++reached) {
        unsigned least = ~0u;
        for (const Shared* each = Shared::all; each; each = each->next) {
            bool applies =
                each->scope == described_scope || each->scope == &identity<streamsched_scope>;
            if (applies && each->declaration == *reached) least = min(least, each->bytes);
        }
        if (least != ~0u) total += least;
    }
    return total;
}

template <class... P> struct Layout {
    unsigned sizes[sizeof...(P) + 1] = {sizeof(P)...}, offsets[sizeof...(P) + 1] = {};
    constexpr Layout() {
        const unsigned alignments[] = {alignof(P)..., 1};
        for (unsigned i = 1; i <= sizeof...(P); ++i)
            offsets[i] = (offsets[i - 1] + sizes[i - 1] + alignments[i] - 1) & -alignments[i];
    }
};

// Holds an argument that was copied as bytes, with no constructor run.
template <unsigned Index, class T> struct Argument {
    union {
        T value;
    };
    Argument(const char* bytes) { __builtin_memcpy((void*)&value, bytes, sizeof(T)); }
    ~Argument() {}
};

template <unsigned...> struct Indices {};
template <unsigned N, unsigned... I> struct Count : Count<N - 1, N - 1, I...> {};
template <unsigned... I> struct Count<0, I...> {
    using type = Indices<I...>;
};

// How a block's threads run. `loop` is a mere hint, since it turns to fibers if a thread waits.
enum class Shape { loop, phases, fibers };

template <auto Kernel, class Indices, class... P> struct Entry;
template <auto Kernel, unsigned... I, class... P> struct Entry<Kernel, Indices<I...>, P...> {
    static constexpr Layout<P...> layout{};
    static_assert(layout.offsets[sizeof...(P)] <= 32764,
                  "a kernel's parameters are limited to 32,764 bytes");

    struct Call : Argument<I, P>... {
        Call(const void* bytes)
            : Argument<I, P>(static_cast<const char*>(bytes) + layout.offsets[I])... {}
        __attribute__((always_inline, no_sanitize("alignment"))) void operator()() {
            Kernel(static_cast<Argument<I, P>*>(this)->value...);
        }
    };

    STREAMSCHED_INLINE STREAMSCHED_UNWATCHED void enter(streamsched_block* running) {
        block = running;
        gridDim = {running->grid[0], running->grid[1], running->grid[2]};
        blockDim = {running->size[0], running->size[1], running->size[2]};
        blockIdx = {running->index[0], running->index[1], running->index[2]};
    }

    // Inlined into `one_thread`, the kernel would go unwatched.
    static void watched(const void* parameters) { Call{parameters}(); }

    static STREAMSCHED_UNWATCHED __attribute__((noinline)) void
    one_thread(streamsched_block* running, unsigned x, unsigned y, unsigned z,
               void (*then)(streamsched_block*)) {
        threadIdx.x = x, threadIdx.y = y, threadIdx.z = z;
        waited = describing = false;
#ifdef STREAMSCHED_LOCKSTEP
        streamsched_enter_lockstep(running, thread(), &threadIdx.x, __builtin_frame_address(0));
        watched(running->parameters);
        waited = true;
#else
        Call(running->parameters)();
#endif
        if (then) then(running);
    }

    static STREAMSCHED_UNWATCHED void each_thread(streamsched_block* running) {
        enter(running);
        for (unsigned z = 0; z < running->size[2]; ++z)
            for (unsigned y = 0; y < running->size[1]; ++y)
                for (unsigned x = 0; x < running->size[0]; ++x) {
                    one_thread(running, x, y, z, nullptr);
                    if (waited) return;
                }
    }

    // Shaped for the vectoriser. The loop counts the usual global index, in the type that the
    // kernel gives it, so the kernel's own sum folds into a counter that is known not to wrap. GCC
    // learns that only from the masks, and Clang sees through the thread-local variables only if
    // they are set again on every turn.
    template <class Counter>
    static STREAMSCHED_UNWATCHED void vectorised(streamsched_block* running) {
        constexpr unsigned last_index = Counter(-1) < 0 ? ~0u : 0xfffff;
        // A second read, or the test would make the mask redundant and GCC would drop it.
        if (*static_cast<volatile unsigned*>(running->index) > last_index)
            return each_thread(running);
        const unsigned index = running->index[0] & last_index;
        const unsigned width = running->size[0] & 0x7ff, base = index * width;
        if (base > 0x7fffffffu - STREAMSCHED_MAX_THREADS) return each_thread(running);
        enter(running);
        Call call(running->parameters);
        const unsigned height = running->size[1], depth = running->size[2];
        for (unsigned z = 0; z < depth; ++z)
            for (unsigned y = 0; y < height; ++y)
                for (Counter i = base, end = base + width; i < end; ++i) {
                    blockIdx.x = index, blockDim.x = width;
                    threadIdx.x = unsigned(i) - base, threadIdx.y = y, threadIdx.z = z;
                    waited = describing = false;
                    call();
                    if (waited) return;
                }
    }

    template <Shape How, class Counter> static constexpr streamsched_code code_for() {
        if constexpr (How == Shape::fibers)
            return {each_thread, one_thread, STREAMSCHED_WARP_SIZE, 0};
        else if constexpr (How == Shape::phases)
            return {run_phases<vectorised<Counter>>, refuse_fiber, STREAMSCHED_WARP_SIZE, 0};
        else
            return {vectorised<Counter>, one_thread, STREAMSCHED_WARP_SIZE, 0};
    }

    template <Shape How, class Counter>
    static int launch(const unsigned* grid, const unsigned* size, unsigned shared,
                      const void* parameters, streamsched_control* control) {
        static streamsched_code code = code_for<How, Counter>();
        return streamsched_launch(&code, grid, size, shared, parameters, control);
    }

    template <Shape How, class Counter>
    static streamsched_kernel kernel(const char* name, const unsigned* shared, bool may_wait,
                                     const char* globals, void (*probe)()) {
        const char zeros[layout.offsets[sizeof...(P)] + 1] = {};
        Call call(zeros);
        describing = true;
        call();
        return {name,
                launch<How, Counter>,
                sizeof...(P),
                layout.offsets,
                layout.sizes,
                shared_bytes(shared),
                described_bounds,
                may_wait,
                globals,
                probe};
    }
};

// A reference is refused later, from the signature, with a better message than a compiler's.
template <class T> struct Value {
    using type = T;
};
template <class T> struct Value<T&> {
    using type = T;
};

template <auto Kernel, class... P>
Entry<Kernel, typename Count<sizeof...(P)>::type, typename Value<P>::type...>
entry_for(void (*)(P...));

template <auto Kernel> using EntryOf = decltype(entry_for<Kernel>(Kernel));

}  // namespace streamsched
