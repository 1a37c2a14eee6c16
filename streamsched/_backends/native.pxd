from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libcpp cimport bool as cbool
from libcpp.memory cimport shared_ptr
from libcpp.string cimport string
from libcpp.vector cimport vector


cdef extern from "_backends/driver.h" namespace "streamsched" nogil:
    const int host_memory

    cppclass CKernel "streamsched::Kernel":
        void* handle
        string name
        vector[uint32_t] offsets

    cppclass Bytes:
        size_t size()
        unsigned char* begin()
        void resize(size_t) except +

    cppclass Extent "std::array<unsigned, 3>":
        unsigned& operator[](size_t)

    cppclass Cluster "std::array<std::uint8_t, 3>":
        uint8_t& operator[](size_t)

    cppclass CLaunch "streamsched::Launch":
        const void* kernel
        Extent grid, block
        unsigned shared_memory
        Cluster cluster
        cbool cooperative
        void* inspection
        Bytes parameters

    struct CCopy "streamsched::Copy":
        uint64_t dst, src, width, height, dst_pitch, src_pitch
        int dst_device, src_device

    struct CFill "streamsched::Fill":
        uint64_t address, count
        uint32_t value, element_size

    struct CReplay "streamsched::Replay":
        void* graph

    cppclass Command:
        CLaunch& make_launch "emplace<streamsched::Launch>"()
        CCopy& make_copy "emplace<streamsched::Copy>"()
        CFill& make_fill "emplace<streamsched::Fill>"()
        CReplay& make_replay "emplace<streamsched::Replay>"()

    CLaunch& as_launch "std::get<streamsched::Launch>"(Command&)
    CCopy* if_copy "std::get_if<streamsched::Copy>"(Command*)
    CFill* if_fill "std::get_if<streamsched::Fill>"(Command*)

    cppclass Commands:
        size_t size()
        Command& operator[](size_t)
        void resize(size_t) except +
        void clear()

    cppclass Status:
        int code
        cbool fatal
        const char* call

    cppclass CDriver "streamsched::Driver":
        Status bind(int, int&)
        Status unbind(int)
        Status adopt_thread()
        Status enqueue(void*, const Command&) except +
        Status record(int, void*, cbool, void*&) except +
        Status wait(void*, void*) except +
        Status query(void*, cbool&)
        Status elapsed(void*, void*, double&)
        void recycle(void*)
        Status block_on(void*)
        double now()


cdef class Kernel:
    cdef CKernel native
    cdef size_t size


cdef class Driver:
    cdef shared_ptr[CDriver] native
    cdef readonly bint is_native, reports

    cdef void* stream_of(self, object stream) except? NULL
    cdef int translate(self, object command, Command& out) except -1
    cdef object explain(self, Status status)
    cdef object interrupt(self, Status status)
    cdef int check(self, Status status) except -1
