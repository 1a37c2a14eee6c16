// The little of the C++ library that a GPU's run-time compiler has built in.

namespace std {

template <class T> class initializer_list {
public:
    constexpr initializer_list() : start_(nullptr), size_(0) {}
    constexpr size_t size() const { return size_; }
    constexpr const T* begin() const { return start_; }
    constexpr const T* end() const { return start_ + size_; }

private:
    constexpr initializer_list(const T* start, size_t size) : start_(start), size_(size) {}

    const T* start_;
    size_t size_;
};

template <class T> constexpr typename streamsched::Value<T>::type&& move(T&& value) {
    return static_cast<typename streamsched::Value<T>::type&&>(value);
}
template <class T> constexpr T&& forward(typename streamsched::Value<T>::type& value) {
    return static_cast<T&&>(value);
}

}  // namespace std
