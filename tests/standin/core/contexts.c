// Devices, their primary contexts and peer access.
#include "core.h"

Device devices[DEVICES];
__thread int current = HOST;

Status check_device(int device) { return device >= 0 && device < DEVICES ? OK : INVALID_DEVICE; }

Status retain_context(int device) {
    TRY(check_device(device));
    devices[device].retains++;
    devices[device].touched = true;
    live[CONTEXT]++;
    return OK;
}

Status release_context(int index) {
    TRY(check_device(index));
    Device* device = &devices[index];
    if (!device->retains) return breach(INVALID_CONTEXT, "context", "released more than retained");
    if (live[CONTEXT]) live[CONTEXT]--;
    if (--device->retains) return OK;
    // The memory stays mapped, so that the test fails where a real program would crash.
    size_t lost = bytes_in_context(index);
    if (lost && !sticky)
        breach(OK, "context", "the last release of device %d freed %zu live bytes", index, lost);
    device->epoch++;
    device->used = device->stack = 0;
    device->reaches_peer = false;
    return OK;
}

size_t stack_limit(void) { return devices[current].stack ? devices[current].stack : 1024; }

Status set_stack_limit(size_t size) {
    TRY(hidden_wait(current, true));
    devices[current].stack = size;
    return OK;
}

Status enable_peer(int peer, bool enable) {
    if (check_device(peer) || peer == current) return INVALID_DEVICE;
    if (!vendor.hip && !devices[peer].retains)
        return breach(INVALID_CONTEXT, "context", "the peer's context has been released");
    if (!settings.peer_access) return vendor.hip ? INVALID_DEVICE : PEER_UNSUPPORTED;
    if (devices[current].reaches_peer == enable)
        return enable ? PEER_ALREADY_ENABLED : PEER_NOT_ENABLED;
    devices[current].reaches_peer = enable;
    return OK;
}
