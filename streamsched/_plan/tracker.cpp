#include "_plan/tracker.h"

#include <unordered_map>

namespace streamsched {
namespace {

/// Fewer vertices than this are followed one by one.
constexpr std::uint32_t crowd = 8;

}  // namespace

Tracker::Tracker(Region whole) : whole_(std::move(whole)) {}
Tracker::~Tracker() = default;

Ref<Tracker> Tracker::shadow() {
    if (!shadow_) shadow_ = make_ref<Tracker>(whole_);
    return shadow_;
}

void Tracker::Users::add(Vertex& vertex) {
    const Vertex* last = vertices.empty() ? nullptr : vertices.back().get();
    // Whoever follows the newcomer also follows what that follows.
    if (!vertices.empty() && (!last || last == &vertex || last->mark == vertex.number)) {
        vertices.back() = vertex.handle();
        return;
    }
    if (vertices.size() >= room + crowd) {
        drop_departed(vertices);
        room = static_cast<std::uint32_t>(2 * vertices.size());
    }
    vertices.push_back(vertex.handle());
}

void Tracker::Users::precede(Vertex& vertex, Joiner& joiner) {
    if (vertices.size() >= crowd) drop_departed(vertices);
    if (vertices.size() >= crowd) {
        const Handle all = joiner.join(vertices);
        vertices.clear();
        vertices.push_back(all);
    }
    for (const Handle user : vertices) vertex.follow(user);
}

void Tracker::Parts::precede(Vertex& vertex, const Region& region, bool exclusive, bool noted_here,
                             Joiner& joiner) {
    if (index_.empty()) return;
    if (exclusive) {
        // Whoever would have to follow these parts' users will follow the vertex, and so them.
        for (Entry* entry : index_.within(region)) {
            for (const Handle user : entry->value.users.vertices) vertex.follow(user);
            // Most often the vertex is about to be noted in this very entry.
            if (!noted_here || !(entry->region == region)) index_.erase(*entry);
        }
    }
    const auto one = [&](Entry& entry) { return entry.value.users.precede(vertex, joiner), false; };
    index_.search(region, one, [&](Entry& root) {
        if (root.size < crowd) return false;
        Handles summary;
        summarise(&root, summary, joiner);
        for (const Handle all : summary) vertex.follow(all);
        return true;
    });
}

/// Adds the users of a subtree to `found`, as one join if they are a crowd.
void Tracker::Parts::summarise(Entry* entry, Handles& found, Joiner& joiner) {
    if (!entry) return;
    if (!entry->summarised) {
        Handles own;
        Handles& users = entry->size < crowd ? found : own;
        summarise(entry->left.get(), users, joiner);
        for (const Handle user : entry->value.users.vertices) {
            if (user.get()) users.push_back(user);
        }
        summarise(entry->right.get(), users, joiner);
        if (entry->size < crowd) return;
        entry->value.summary = own.empty() ? Handle{} : joiner.join(own);
        entry->summarised = true;
    }
    if (entry->value.summary.get()) found.push_back(entry->value.summary);
}

Tracker::Users& Tracker::Parts::operator[](const Region& region) {
    if (index_.size() >= room_ + (std::size_t{4} * crowd)) {
        for (Entry* entry : index_.within(Region(0, address_limit))) {
            drop_departed(entry->value.users.vertices);
            if (entry->value.users.vertices.empty()) index_.erase(*entry);
        }
        room_ = 2 * index_.size();
    }
    return index_[region].value.users;
}

void Tracker::Parts::collect(const Region& region, Handles& found) {
    index_.search(region, [&](Entry& entry) {
        for (const Handle user : entry.value.users.vertices) {
            if (user.get()) found.push_back(user);
        }
        return false;
    });
}

void Tracker::precede(Vertex& vertex, const Region& region, bool exclusive, Joiner& joiner) {
    for (const Handle writer : writers_.vertices) vertex.follow(writer);
    if (exclusive) readers_.precede(vertex, joiner);
    if (!slices_) return;
    // A writer of the whole displaces every user, so also those of the padding past its end.
    const Region everything(0, address_limit);
    const Region& searched = exclusive && region == whole_ ? everything : region;
    slices_->writers.precede(vertex, searched, exclusive, true, joiner);
    if (exclusive) slices_->readers.precede(vertex, searched, exclusive, false, joiner);
}

void Tracker::note(Vertex& vertex, const Region& region, bool exclusive) {
    if (exclusive && region == whole_) {
        readers_.vertices.clear();
        slices_.reset();
    }
    Users& same = users(region, exclusive);
    if (exclusive) same.vertices.clear();
    same.add(vertex);
}

void Tracker::impose(Handle vertex, const Region& region) {
    Handles& writers = users(region, true).vertices;
    drop_departed(writers);
    writers.push_back(vertex);
}

Tracker::Users& Tracker::users(const Region& region, bool exclusive) {
    if (region == whole_) return exclusive ? writers_ : readers_;
    if (!slices_) slices_ = std::make_unique<Slices>();
    return (exclusive ? slices_->writers : slices_->readers)[region];
}

Handles Tracker::blockers(const Region& region, bool exclusive) {
    drop_departed(writers_.vertices);
    Handles found = writers_.vertices;
    if (slices_) slices_->writers.collect(region, found);
    if (!exclusive) return found;
    drop_departed(readers_.vertices);
    for (const Handle reader : readers_.vertices) found.push_back(reader);
    if (slices_) slices_->readers.collect(region, found);
    return found;
}

Cause* find_poison(const Accesses& accesses) {
    Cause* found = nullptr;
    std::unordered_map<const Tracker*, Cover> written;
    for (const Access& access : accesses) {
        const Place& place = *access.place;
        if (!place.tracker->poison) continue;
        Cover& earlier = written[place.tracker.get()];
        if (access.has(reads)) {
            Cover* exempt = access.has(provisional) ? &earlier : nullptr;
            found = graver(found, place.tracker->poison->find(place.region, exempt));
        }
        if (access.has(writes)) earlier.add(place.region);
    }
    return found;
}

void add_poison(const Accesses& accesses, Cause& cause, std::uint64_t task) {
    for (const Access& access : accesses) {
        std::unique_ptr<Poison>& poison = access.place->tracker->poison;
        if (!access.has(writes) || (cause.withdrawn && access.has(incidental))) continue;
        if (!poison) poison = std::make_unique<Poison>();
        poison->add(access.place->region, cause, task);
    }
}

void mend_poison(const Accesses& accesses, ModeBit bit) {
    for (const Access& access : accesses) {
        std::unique_ptr<Poison>& poison = access.place->tracker->poison;
        if (!access.has(bit) || !poison) continue;
        poison->mend(access.place->region);
        if (poison->empty()) poison.reset();
    }
}

}  // namespace streamsched
