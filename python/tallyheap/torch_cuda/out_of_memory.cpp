// Running out of memory, told as PyTorch tells it.
#include "shim.h"

namespace tallyheap::out_of_memory {
namespace {

using c10::CachingAllocator::format_size;

constexpr size_t exbibyte = size_t{1} << 60;

struct Observers {
    std::mutex mutex;
    std::vector<caching::OutOfMemoryObserver> all;
};

// Batch-size finders look for the words that PyTorch's own message starts with.
[[noreturn]] void raise(const Request &request, int64_t allowed, const std::string &reason) {
    const auto [device_free, total] = native->getMemoryInfo(request.device);
    history::note_out_of_memory(request, device_free);
    std::unique_lock lock(immortal<Observers>().mutex);
    const auto observers = immortal<Observers>().all;
    lock.unlock();
    for (const auto &observer : observers)
        observer(request.device, request.size, allowed != TALLY_UNSET ? allowed : total,
                 device_free);
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str("CUDA out of memory. Tried to allocate ", format_size(request.size),
                             ". GPU ", static_cast<int>(request.device),
                             " has a total capacity of ", format_size(total), " of which ",
                             format_size(device_free), " is free. tallyheap: ", reason));
}

} // namespace

void add_observer(caching::OutOfMemoryObserver observer) {
    const std::lock_guard lock(immortal<Observers>().mutex);
    immortal<Observers>().all.push_back(std::move(observer));
}

void *borrow_or_raise(const Request &request) {
    const DeviceIndex device = request.device;
    std::string verdict = tally_last_error();
    auto oom = TALLY_INIT(tally_oom);
    check(tally_last_oom(&oom));
    if (request.pool == MempoolId_t{}) {
        if (void *pointer = native_pools::borrow(device, request.size, request.stream)) {
            statistics::correct_ooms(device, -1);
            return pointer;
        }
    }
    c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(request.size), oom.allocated_bytes,
                                     oom.committed_bytes, {c10::kCUDA, device});
    if (const int64_t held = statistics::native_bytes(device).outside; held > 0)
        verdict +=
            c10::str(". Pools that stay on PyTorch's allocator hold another ", format_size(held));
    const bool has_limit = oom.limit_bytes != TALLY_UNSET;
    raise(request, has_limit ? oom.limit_bytes + limits::withheld(device) : TALLY_UNSET, verdict);
}

void raise_for_size(const Request &request) {
    TORCH_CHECK_WITH(OutOfMemoryError, request.size < exbibyte,
                     "CUDA out of memory. Tried to allocate more than 1EB memory.");
    const std::string reason = tally_last_error();
    statistics::correct_ooms(request.device, 1);
    raise(request, limits::whole(request.device), reason);
}

void raise_for_native_pool(const Request &request) {
    const DeviceIndex device = request.device;
    const history::Caller caller(caching::RecordContext::STATE);
    statistics::correct_ooms(device, 1);
    const int64_t allowed = limits::whole(device);
    raise(request, allowed,
          c10::str("the request is for a pool that stays on PyTorch's allocator. Such pools hold ",
                   format_size(statistics::native_bytes(device).all()), " of the ",
                   format_size(statistics::read(device).reserved_bytes[0].current),
                   " that are reserved, and ", format_size(allowed), " are allowed"));
}

} // namespace tallyheap::out_of_memory
