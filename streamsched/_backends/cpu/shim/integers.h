// What <cstdint> puts into namespace std.

#pragma once

namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::intptr_t, ::intmax_t;
using ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t, ::uintptr_t, ::uintmax_t;
using ::ptrdiff_t, ::size_t;
}  // namespace std
