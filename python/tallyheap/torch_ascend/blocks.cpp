// Allocating, freeing, and other streams' uses.
#include "shim.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/flat_hash_map.h>
#include <torch_npu/csrc/core/npu/NPUEvent.h>

#include <list>

namespace tallyheap::npu::blocks {
namespace {

using c10::CachingAllocator::format_size;

// The pool hears of uses only at the free, since collectives take theirs back when they are done.
struct Block {
    int device = 0;
    aclrtStream stream = nullptr;
    bool is_native = false, is_safe = true;
    std::vector<NPUStream> uses;
};

// A freed block that is in use on another device, whose queue and context the pool cannot reach.
struct Lent {
    void *pointer;
    Block block;
    std::vector<c10_npu::NPUEvent> events;
};

struct Table {
    std::mutex mutex;
    ska::flat_hash_map<void *, Block> live;
    std::list<Lent> lent;
    std::atomic<bool> has_lent = false;
    std::vector<caching::OutOfMemoryObserver> observers;
};

template <typename Use> auto with_table(Use use) {
    const std::lock_guard lock(immortal<Table>().mutex);
    return use(immortal<Table>());
}

// Gives false if there is no such block.
template <typename Use> bool with_block(void *pointer, Use use) {
    return with_table([&](Table &table) {
        const auto found = table.live.find(pointer);
        if (found != table.live.end())
            use(found->second);
        return found != table.live.end();
    });
}

// Batch-size finders look for the words that torch_npu's own message starts with.
[[noreturn]] void raise_out_of_memory(int device, size_t size) {
    const std::string verdict = tally_last_error();
    queue::raise_failure();
    tell_observers(device, size);
    const auto [device_free, total] = devices::memory(device);
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str("NPU out of memory. Tried to allocate ", format_size(size), " (NPU ",
                             device, "; ", format_size(total), " total capacity; ",
                             format_size(device_free), " free). tallyheap: ", verdict));
}

void *from_library(int device, size_t size, aclrtStream stream) {
    devices::allocator(device);
    void *pointer = nullptr;
    // Nothing tells the pluggable hooks of a graph. Their plain form keeps its memory apart.
    if (!is_taken_over() &&
        c10_npu::currentStreamCaptureStatusMayInitCtx() != c10_npu::CaptureStatus::None) {
        queue::inside_native([&] { pointer = tally_torch_npu_alloc(size, device, stream); });
        if (pointer == nullptr)
            raise_out_of_memory(device, size);
        return pointer;
    }
    const tally_status status =
        tally_default_alloc(TALLY_DEVICE(TALLY_KIND_ASCEND, device), size, 0, stream, &pointer);
    if (status == TALLY_ERROR_OUT_OF_MEMORY || status == TALLY_ERROR_SIZE_OVERFLOW)
        raise_out_of_memory(device, size);
    check(status);
    return pointer;
}

void *try_native(int device, size_t size, aclrtStream stream, bool is_last) {
    void *pointer = nullptr;
    devices::share_limit(device);
    gpu_observer::is_first_try = !is_last;
    const auto restore = c10::make_scope_exit([] { gpu_observer::is_first_try = false; });
    try {
        queue::inside_native([&] { pointer = native->raw_alloc_with_stream(size, stream); });
    } catch (const c10::OutOfMemoryError &) {
        if (!is_last)
            return nullptr;
        tell_observers(device, size);
        throw;
    }
    devices::share_limit(device);
    return pointer;
}

void *from_native(int device, size_t size, aclrtStream stream) {
    if (void *pointer = try_native(device, size, stream, false))
        return pointer;
    devices::empty_cache(device);
    return try_native(device, size, stream, true);
}

// A destructor is calling, perhaps after the driver has shut down.
void give_to_library(void *pointer, const Block &block) {
    tally_status status = TALLY_OK;
    for (const NPUStream &user : block.uses)
        if (status == TALLY_OK && user.device_index() == block.device)
            status =
                tally_declare_use(devices::allocator(block.device), pointer, user.stream(false));
    if (status != TALLY_OK || tally_default_free(pointer) != TALLY_OK) {
        TORCH_WARN("tallyheap: a block stays allocated: ", tally_last_error()); // two statements
    }
    if (!block.uses.empty())
        queue::owe_mark(block.device);
}

// These events go through the task queue.
bool has_come_back(Lent &lent) {
    if (lent.events.empty()) {
        std::vector<c10_npu::NPUEvent> events;
        events.reserve(lent.block.uses.size());
        for (const NPUStream &user : lent.block.uses)
            events.emplace_back().record(user);
        lent.events = std::move(events);
    }
    return std::ranges::all_of(lent.events, [&](const c10_npu::NPUEvent &event) {
        const c10::DeviceGuard guard(device_of(event.device_index()));
        return event.query();
    });
}

void keep_lent(std::list<Lent> &lent) {
    with_table([&](Table &table) {
        table.lent.splice(table.lent.end(), lent);
        table.has_lent = !table.lent.empty();
    });
}

void follow_up() {
    try {
        collect_lent(false);
    } catch (const std::exception &error) {
        TORCH_WARN("tallyheap: a block that another device used stays allocated: ", error.what());
    }
    queue::send_marks();
}

} // namespace

void *allocate(int device, size_t size, aclrtStream stream) {
    TORCH_CHECK_WITH(OutOfMemoryError, size < size_t{1} << 60,
                     "NPU out of memory. Tried to allocate more than 1EB memory.");
    if (size == 0)
        return nullptr;
    queue::raise_failure();
    const history::Caller caller(caching::RecordContext::STATE);
    const bool is_native = routes::leads_to_pool(device, stream);
    void *pointer = (is_native ? from_native : from_library)(device, size, stream);
    with_table([&](Table &table) { table.live[pointer] = {device, stream, is_native, true, {}}; });
    return pointer;
}

void release(void *pointer) {
    if (pointer == nullptr)
        return;
    Block block = with_table([&](Table &table) {
        const auto found = table.live.find(pointer);
        TORCH_CHECK(found != table.live.end(), "invalid device pointer: ", pointer);
        Block taken = std::move(found->second);
        table.live.erase(found);
        return taken;
    });
    const history::Caller caller(caching::RecordContext::ALL);
    const auto is_abroad = [&](const NPUStream &use) { return use.device_index() != block.device; };
    if (block.is_native) {
        native->raw_delete(pointer);
    } else if (std::ranges::any_of(block.uses, is_abroad)) {
        std::list<Lent> lent;
        lent.push_back({pointer, std::move(block), {}});
        keep_lent(lent);
    } else {
        give_to_library(pointer, block);
    }
    follow_up();
}

bool collect_lent(bool waits) {
    if (C10_LIKELY(!immortal<Table>().has_lent) || !queue::may_wait() || routes::any())
        return false;
    auto lent = with_table([](Table &table) { return std::exchange(table.lent, {}); });
    const auto keep_rest = c10::make_scope_exit([&] { keep_lent(lent); });
    // NPUEvent::synchronize would spin for ever on a record that a failed queue has dropped.
    if (waits)
        c10_npu::npuSynchronizeUsedDevices(true);
    bool has_freed = false;
    for (auto each = lent.begin(); each != lent.end();) {
        if (!waits && !has_come_back(*each)) {
            ++each;
            continue;
        }
        each->block.uses.clear();
        give_to_library(each->pointer, each->block);
        each = lent.erase(each);
        has_freed = true;
    }
    return has_freed;
}

c10::DataPtr own(int device, void *pointer, size_t offset) {
    return {static_cast<char *>(pointer) + offset, pointer, &release, device_of(device)};
}

void adopt(caching::CheckpointDelta &delta, int device) {
    with_table([&](Table &table) {
        for (void *pointer : delta.ptrs_freed)
            table.live.erase(pointer);
        for (c10::DataPtr &block : delta.dataptrs_allocd) {
            void *pointer = block.release_context();
            table.live[pointer] = {device, nullptr, true, true, {}};
            block = own(device, pointer);
        }
    });
}

bool is_own(void *pointer) {
    bool answer = false;
    with_block(pointer, [&](const Block &block) { answer = !block.is_native; });
    return answer;
}

bool as_native(void *pointer, const std::function<void(const c10::DataPtr &)> &use) {
    std::optional<int> device;
    with_block(pointer, [&](const Block &block) {
        device = block.is_native ? std::optional(block.device) : std::nullopt;
    });
    // Without a context, its deleter never runs.
    if (device)
        use({pointer, nullptr, native->raw_deleter(), device_of(*device)});
    return device.has_value();
}

void record_stream(void *pointer, NPUStream stream) {
    const aclrtStream handle = stream.stream(false);
    with_block(pointer, [&](Block &block) {
        if (handle != block.stream && std::ranges::count(block.uses, stream) == 0)
            block.uses.push_back(stream);
    });
}

// The caller has made its current stream wait for that use, which helps only if it is the block's.
void erase_stream(void *pointer, NPUStream stream) {
    int device = 0;
    if (!with_block(pointer, [&](const Block &block) { device = block.device; }))
        return;
    const aclrtStream current =
        c10_npu::getCurrentNPUStream(static_cast<DeviceIndex>(device)).stream(false);
    with_block(pointer, [&](Block &block) {
        if (block.stream == current)
            std::erase(block.uses, stream);
    });
}

bool is_safe(void *pointer) {
    bool answer = true;
    with_block(pointer, [&](const Block &block) { answer = block.is_safe; });
    return answer;
}

void mark_safe(void *pointer) {
    with_block(pointer, [](Block &block) { block.is_safe = true; });
}

void mark_all_unsafe(int device) {
    with_table([&](Table &table) {
        for (auto &[pointer, block] : table.live)
            block.is_safe &= block.device != device;
    });
}

void add_observer(caching::OutOfMemoryObserver observer) {
    with_table([&](Table &table) { table.observers.push_back(std::move(observer)); });
}

void tell_observers(int device, size_t size) {
    const auto [device_free, total] = devices::memory(device);
    const auto allowed = devices::fraction(device) * static_cast<double>(total);
    for (const auto &observer : with_table([](Table &table) { return table.observers; }))
        observer(device, static_cast<int64_t>(size), static_cast<int64_t>(allowed),
                 static_cast<int64_t>(device_free));
}

} // namespace tallyheap::npu::blocks
