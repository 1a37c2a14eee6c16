#include "_backends/cpu/driver.h"

#include <condition_variable>
#include <cstring>
#include <deque>
#include <system_error>
#include <thread>

#include "_backends/cpu/abi.h"
#include "_plan/ref.h"

namespace streamsched {
namespace {

unsigned char* memory(std::uint64_t address) { return reinterpret_cast<unsigned char*>(address); }

/// With a width that it knows, the compiler needs no call for each row.
template <class Width> void copy_rows(const Copy& copy, Width width) {
    for (std::uint64_t row = 0; row < copy.height; ++row) {
        std::memcpy(memory(copy.dst + (row * copy.dst_pitch)),
                    memory(copy.src + (row * copy.src_pitch)), width);
    }
}

template <std::size_t Bytes> constexpr std::integral_constant<std::size_t, Bytes> fixed;

template <class Element> void fill_with(const Fill& fill) {
    std::fill_n(reinterpret_cast<Element*>(fill.address), fill.count,
                static_cast<Element>(fill.value));
}

}  // namespace

void run_copy(const Copy& copy) {
    switch (copy.width) {
        case 0: break;
        case 1: copy_rows(copy, fixed<1>); break;
        case 2: copy_rows(copy, fixed<2>); break;
        case 4: copy_rows(copy, fixed<4>); break;
        case 8: copy_rows(copy, fixed<8>); break;
        default: copy_rows(copy, copy.width);
    }
}

void run_fill(const Fill& fill) {
    switch (fill.element_size) {
        case 4: fill_with<std::uint32_t>(fill); break;
        case 2: fill_with<std::uint16_t>(fill); break;
        default: fill_with<std::uint8_t>(fill);
    }
}

struct CpuDriver::Event : Counted {
    /// After a fault it is still reached, so that whoever waits for it wakes, but not complete.
    bool reached = false;
    bool complete = false;
    double time = 0;
    std::condition_variable news;
    /// The caller's share, until `recycle`.
    Ref<Event> self;
};

/// A command, or else an event to wait for or to reach.
struct CpuDriver::Item {
    Command command;
    Ref<Event> event;
    bool waits = false;
};

struct CpuDriver::Queue {
    std::deque<Item> items;
    std::condition_variable news;
    std::thread thread;
    /// Whether its thread has an item in hand.
    bool working = false;
    bool finishing = false;
};

void* CpuDriver::create_stream() { return new Queue; }

void CpuDriver::finish(void* stream) {
    Queue& queue = *static_cast<Queue*>(stream);
    std::unique_lock lock(mutex_);
    std::thread thread = std::move(queue.thread);
    if (!thread.joinable()) return;
    queue.finishing = true;
    queue.news.notify_one();
    lock.unlock();
    thread.join();
    lock.lock();
    queue.finishing = false;
}

void CpuDriver::destroy_stream(void* stream) {
    finish(stream);
    delete static_cast<Queue*>(stream);
}

void CpuDriver::fail(const std::string& cause) {
    const std::scoped_lock lock(mutex_);
    if (fault_.empty()) fault_ = cause;
    stop_ = 1;
}

std::string CpuDriver::fault() {
    const std::scoped_lock lock(mutex_);
    return fault_;
}

Status CpuDriver::put(void* stream, Item item) {
    Queue& queue = *static_cast<Queue*>(stream);
    std::unique_lock lock(mutex_);
    if (health().failed()) return health();
    if (queue.items.empty() && !queue.working && is_brief(item)) {
        perform(item, lock);
        return {};
    }
    if (!queue.thread.joinable()) {
        try {
            queue.thread = std::thread([self = shared_from_this(), &queue] { self->serve(queue); });
        } catch (const std::system_error&) {
            return {no_thread, false, ""};
        }
    }
    queue.items.push_back(std::move(item));
    lock.unlock();
    queue.news.notify_one();
    return {};
}

void CpuDriver::serve(Queue& queue) {
    std::unique_lock lock(mutex_);
    for (;;) {
        queue.news.wait(lock, [&] { return !queue.items.empty() || queue.finishing; });
        if (queue.items.empty()) return;
        const Item item = std::move(queue.items.front());
        queue.items.pop_front();
        queue.working = true;
        perform(item, lock);
        queue.working = false;
    }
}

/// Whether doing it takes less time than waking a thread.
bool CpuDriver::is_brief(const Item& item) {
    constexpr std::uint64_t small = 16 << 10;
    if (item.event) return !item.waits || item.event->reached;
    const auto* copy = std::get_if<Copy>(&item.command);
    return copy && copy->height == 1 && copy->width <= small;
}

void CpuDriver::perform(const Item& item, std::unique_lock<std::mutex>& lock) {
    if (item.waits) {
        item.event->news.wait(lock, [&] { return item.event->reached; });
    } else if (item.event) {
        item.event->reached = true;
        item.event->complete = fault_.empty();
        item.event->time = now();
        item.event->news.notify_all();
    } else if (fault_.empty()) {
        lock.unlock();
        run(item.command);
        lock.lock();
    }
}

void CpuDriver::run(const Command& command) {
    if (const auto* copy = std::get_if<Copy>(&command)) run_copy(*copy);
    if (const auto* fill = std::get_if<Fill>(&command)) run_fill(*fill);
    if (const auto* launch = std::get_if<Launch>(&command)) {
        const Kernel& kernel = *static_cast<const Kernel*>(launch->kernel);
        const auto entry = reinterpret_cast<streamsched_entry*>(kernel.handle);
        streamsched_control control{};
        control.stop = &stop_;
        control.inspection = static_cast<streamsched_inspection*>(launch->inspection);
        control.cooperative = launch->cooperative ? 1 : 0;
        if (entry(launch->grid.data(), launch->block.data(), launch->shared_memory,
                  launch->parameters.begin(), &control) != STREAMSCHED_OK) {
            fail("the kernel " + kernel.name + " faulted: " + control.message);
        }
    }
}

Status CpuDriver::enqueue(void* stream, const Command& command) {
    Item item;
    item.command = command;
    return put(stream, std::move(item));
}

Status CpuDriver::record(int /*device*/, void* stream, bool /*timed*/, void*& event) {
    const Ref<Event> made = make_ref<Event>();
    const Status status = put(stream, {{}, made, false});
    if (!status.failed()) {
        made->self = made;
        event = made.get();
    }
    return status;
}

Status CpuDriver::wait(void* stream, void* event) {
    return put(stream, {{}, Ref<Event>(static_cast<Event*>(event)), true});
}

Status CpuDriver::query(void* event, bool& complete) {
    const std::scoped_lock lock(mutex_);
    complete = static_cast<Event*>(event)->complete;
    return complete ? Status{} : health();
}

Status CpuDriver::elapsed(void* start, void* end, double& seconds) {
    const std::scoped_lock lock(mutex_);
    const Event& first = *static_cast<Event*>(start);
    const Event& last = *static_cast<Event*>(end);
    seconds = last.time - first.time;
    return first.complete && last.complete ? Status{} : health();
}

void CpuDriver::recycle(void* event) { static_cast<Event*>(event)->self.reset(); }

Status CpuDriver::block_on(void* event) {
    Event& awaited = *static_cast<Event*>(event);
    std::unique_lock lock(mutex_);
    awaited.news.wait(lock, [&] { return awaited.reached; });
    return {};
}

}  // namespace streamsched
