// A vector that keeps its first few elements in place, so that a usual step allocates nothing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <utility>

namespace streamsched {

template <class T, std::uint32_t InPlace> class SmallVector {
public:
    SmallVector() noexcept : heap_(nullptr) {}
    SmallVector(const SmallVector& other) : SmallVector() { append(other); }
    SmallVector(SmallVector&& other) noexcept : SmallVector() { steal(other); }
    ~SmallVector() { clear(); }

    SmallVector& operator=(const SmallVector& other) {
        if (this != &other) {
            clear();
            append(other);
        }
        return *this;
    }

    SmallVector& operator=(SmallVector&& other) noexcept {
        if (this != &other) {
            clear();
            steal(other);
        }
        return *this;
    }

    std::size_t size() const { return size_; }
    bool empty() const { return size_ == 0; }
    T* begin() { return spilled() ? heap_ : reinterpret_cast<T*>(in_place_); }
    const T* begin() const { return spilled() ? heap_ : reinterpret_cast<const T*>(in_place_); }
    T* end() { return begin() + size_; }
    const T* end() const { return begin() + size_; }
    T& operator[](std::size_t at) { return begin()[at]; }
    const T& operator[](std::size_t at) const { return begin()[at]; }
    T& back() { return end()[-1]; }

    void push_back(T value) {
        if (size_ == capacity_) reserve(std::size_t{2} * size_);
        new (static_cast<void*>(end())) T(std::move(value));
        ++size_;
    }

    /// New elements are zero.
    void resize(std::size_t size) {
        reserve(size);
        if (size > size_) {
            std::uninitialized_value_construct(end(), begin() + size);
        } else {
            std::destroy(begin() + size, end());
        }
        size_ = static_cast<std::uint32_t>(size);
    }

    template <class Predicate> void erase_if(Predicate unwanted) {
        T* kept = std::remove_if(begin(), end(), unwanted);
        std::destroy(kept, end());
        size_ = static_cast<std::uint32_t>(kept - begin());
    }

    /// Also gives its memory back.
    void clear() noexcept {
        if (size_ == 0 && !spilled()) return;
        std::destroy(begin(), end());
        if (spilled()) ::operator delete(static_cast<void*>(heap_));
        size_ = 0;
        capacity_ = InPlace;
    }

private:
    bool spilled() const { return capacity_ > InPlace; }

    void reserve(std::size_t capacity) {
        if (capacity <= capacity_) return;
        if (capacity > std::numeric_limits<std::uint32_t>::max()) throw std::bad_alloc();
        T* larger = static_cast<T*>(::operator new(capacity * sizeof(T)));
        const std::uint32_t size = size_;
        std::uninitialized_move(begin(), end(), larger);
        clear();
        heap_ = larger;
        size_ = size;
        capacity_ = static_cast<std::uint32_t>(capacity);
    }

    void append(const SmallVector& other) {
        reserve(other.size_);
        std::uninitialized_copy(other.begin(), other.end(), begin());
        size_ = other.size_;
    }

    void steal(SmallVector& other) noexcept {
        size_ = other.size_;
        if (other.spilled()) {
            heap_ = other.heap_;
            capacity_ = std::exchange(other.capacity_, InPlace);
            other.size_ = 0;
        } else {
            std::uninitialized_move(other.begin(), other.end(), begin());
            other.clear();
        }
    }

    std::uint32_t size_ = 0;
    std::uint32_t capacity_ = InPlace;
    union {
        T* heap_;
        alignas(T) unsigned char in_place_[InPlace * sizeof(T)];
    };
};

}  // namespace streamsched
