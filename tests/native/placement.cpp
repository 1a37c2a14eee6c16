// Which stream a step shares when none is free.
#include "_plan/placement.h"

#include <doctest/doctest.h>

#include <deque>

#include "_plan/edges.h"

namespace streamsched {
namespace {

/// Places vertices as the engine does. Nothing completes until a test says so.
class Device {
public:
    std::deque<Stream> streams;

    explicit Device(int compute) : streams(compute) {
        for (const Role role : {Role::upload, Role::download}) streams.emplace_back().role = role;
        for (Stream& stream : streams) placement_.add(stream);
    }

    /// Its stream is null if it is held on the host.
    Vertex* add(const std::vector<Vertex*>& deps = {}) {
        Vertex& vertex = vertices_.emplace_back();
        vertex.number = vertex.family = vertices_.size();
        for (Vertex* dep : deps) {
            vertex.family = std::min(vertex.family, dep->family);
            vertex.due = std::max(vertex.due, dep->due);
            if (dep->position > dep->stream->retired) vertex.follow(dep->handle());
        }
        Stream* stream = placement_.choose(vertex, Route::compute, contested_);
        if (!stream) stream = placement_.share(vertex, contested_);
        if (vertex.deps.empty()) contested_ = !stream;
        if (stream) stream->append(vertex, 2 + plan_waits(vertex.deps, *stream).size());
        return &vertex;
    }

private:
    Placement placement_;
    bool contested_ = false;
    std::deque<Vertex> vertices_;
};

}  // namespace

TEST_CASE("every fork is spread evenly although one stream has all the joins") {
    Device device(4);
    Vertex* fork = device.add();
    for (int round = 0; round < 20; ++round) {
        std::vector<Vertex*> branches(8);
        std::generate(branches.begin(), branches.end(), [&] { return device.add({fork}); });
        for (int at = 0; at < 4; ++at) {
            const auto is_there = [&](Vertex* one) { return one->stream == &device.streams[at]; };
            CHECK(std::count_if(branches.begin(), branches.end(), is_there) == 2);
        }
        fork = device.add(branches);
    }
}

TEST_CASE("a step is held rather than queued behind a stranger") {
    Device device(2);
    const Vertex* stranger = device.add();
    Vertex* parent = device.add();
    CHECK(!device.add()->stream);
    for (int turn = 0; turn < 10; ++turn) CHECK(device.add({parent})->stream != stranger->stream);
}

TEST_CASE("a fork does not pile up on one stream while a stranger has the other") {
    Device device(2);
    device.add();
    Vertex* parent = device.add();
    std::vector<Stream*> streams(10);
    std::generate(streams.begin(), streams.end(), [&] { return device.add({parent})->stream; });
    CHECK((streams[0] == parent->stream && streams[1] == parent->stream && !streams.back()));
    parent->stream->retired = parent->position;
    CHECK(device.add({parent})->stream == parent->stream);
}

TEST_CASE("a wait makes relatives of two streams") {
    Device device(2);
    Vertex* first = device.add();
    Vertex* second = device.add();
    CHECK(device.add({first, second})->stream == second->stream);
    int moved = 0;
    for (int turn = 0; turn < 4; ++turn)
        moved += device.add({second})->stream == first->stream ? 1 : 0;
    CHECK((0 < moved && moved < 4));
}

TEST_CASE("a stream that has stalled stops taking its share") {
    Device device(2);
    Vertex* parent = device.add();
    Stream& moving = device.streams[1];
    int taken = 0;
    for (int turn = 0; turn < 200; ++turn) {
        taken += device.add({parent})->stream == parent->stream ? 1 : 0;
        moving.retired = std::max<std::uint64_t>(moving.position, 4) - 4;
    }
    CHECK(taken < 20);
}

TEST_CASE("a stream is not kept waiting while another step could start on it") {
    for (const bool rival : {false, true}) {
        Device device(2);
        Vertex* brief = device.add();
        Vertex* middle = device.add({device.add({device.add()})});
        device.add({middle});
        if (rival) CHECK(!device.add()->stream);
        CHECK(device.add({brief, middle})->stream == (rival ? nullptr : brief->stream));
    }
}

TEST_CASE("an endless chain gives way to a step that waits for a stream") {
    Device device(2);
    device.add();
    Vertex* tail = device.add();
    Stream& stream = *tail->stream;
    CHECK(!device.add()->stream);
    int length = 0;
    for (; tail->stream && length < 1000; ++length) tail = device.add({tail});
    CHECK((100 < length && length < 1000));
    stream.retired = stream.position;
    Vertex* late = device.add();
    CHECK(late->stream == &stream);
    CHECK(device.add({late})->stream == &stream);
}

}  // namespace streamsched
