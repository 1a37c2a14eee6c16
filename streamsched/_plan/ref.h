// Shared ownership in one word. A `std::shared_ptr` takes two, and a pending step has several.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace streamsched {

class Counted {
    template <class T> friend class Ref;
    std::atomic<std::uint32_t> references_{0};
};

/// Any thread may copy or drop its own `Ref`.
template <class T> class Ref {
public:
    Ref() = default;
    explicit Ref(T* object) : object_(object) {
        if (object_) object_->references_.fetch_add(1, std::memory_order_relaxed);
    }
    Ref(const Ref& other) : Ref(other.object_) {}
    Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
    ~Ref() { reset(); }

    Ref& operator=(Ref other) noexcept {
        std::swap(object_, other.object_);
        return *this;
    }

    void reset() noexcept {
        T* object = std::exchange(object_, nullptr);
        // Nobody can copy the last reference meanwhile, so it needs no costly exchange.
        if (object && (object->references_.load(std::memory_order_acquire) == 1 ||
                       object->references_.fetch_sub(1, std::memory_order_acq_rel) == 1)) {
            delete object;
        }
    }

    T* get() const { return object_; }
    T* operator->() const { return object_; }
    T& operator*() const { return *object_; }
    explicit operator bool() const { return object_ != nullptr; }

private:
    T* object_ = nullptr;
};

template <class T, class... Arguments> Ref<T> make_ref(Arguments&&... arguments) {
    return Ref<T>(new T(std::forward<Arguments>(arguments)...));
}

}  // namespace streamsched
