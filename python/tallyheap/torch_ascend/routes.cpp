// Which requests go to a graph's pool or a MemPool, and so to torch_npu's own allocator.
#include "shim.h"

namespace tallyheap::npu::routes {
namespace {

struct Route {
    int device;
    MempoolId_t id;
    std::function<bool(aclrtStream)> filter;
    bool is_for_capture;
};

struct Table {
    std::mutex mutex;
    std::vector<Route> all;
    std::atomic<size_t> count = 0;
};

} // namespace

void begin(int device, MempoolId_t id, std::function<bool(aclrtStream)> filter) {
    // A graph's route comes before its capture, and so does not take the caller's requests yet.
    const auto index = static_cast<DeviceIndex>(device);
    const bool is_for_capture = !filter(c10_npu::getCurrentNPUStream(index).stream(false));
    tally_allocator *pool = devices::allocator(device);
    if (is_for_capture) {
        // Nothing can go back during the capture, and its pool cannot use the library's cache.
        if (!any() && devices::is_cache_in_the_way(device))
            devices::empty_cache(device);
        check(tally_capture_begin(pool));
    }
    try {
        native->beginAllocateToPool(index, id, filter);
    } catch (const std::exception &) {
        if (is_for_capture)
            check(tally_capture_end(pool));
        throw;
    }
    Table &table = immortal<Table>();
    const std::lock_guard lock(table.mutex);
    table.all.push_back({device, id, std::move(filter), is_for_capture});
    table.count++;
}

void end(int device, MempoolId_t id) {
    native->endAllocateToPool(static_cast<DeviceIndex>(device), id);
    Table &table = immortal<Table>();
    std::unique_lock lock(table.mutex);
    const auto found = std::ranges::find_if(
        table.all, [&](const Route &each) { return each.device == device && each.id == id; });
    if (found == table.all.end())
        return;
    const bool was_for_capture = found->is_for_capture;
    table.all.erase(found);
    table.count--;
    lock.unlock();
    if (was_for_capture) {
        check(tally_capture_end(devices::allocator(device)));
        queue::owe_mark(device); // no event was recorded meanwhile
    }
}

bool any() {
    return immortal<Table>().count > 0;
}

// The filters run under the mutex, as they do under the native allocator's lock: a graph's filter
// dies with its graph.
bool leads_to_pool(int device, aclrtStream stream) {
    if (C10_LIKELY(!any()))
        return false;
    const std::lock_guard lock(immortal<Table>().mutex);
    return std::ranges::any_of(immortal<Table>().all, [&](const Route &each) {
        return each.device == device && each.filter(stream);
    });
}

} // namespace tallyheap::npu::routes
