// Snapshots and their trace. The native allocator is observed, so its events come this way too.
#include "shim.h"

#include <deque>

namespace tallyheap::npu::history {
namespace {

using caching::RecordContext;
using caching::TraceEntry;

struct Log {
    std::mutex switching; // taken before the library's locks
    tally_subscription *subscription = nullptr;

    std::mutex mutex;        // and this one after them
    size_t most_entries = 0; // 0 while no history is recorded
    std::vector<caching::AllocatorTraceTracker> trackers;
    std::array<std::deque<TraceEntry>, most_devices> entries;
    Stacks stacks;
};

std::atomic<RecordContext> wanted_stacks = RecordContext::NEVER;
std::atomic<caching::CreateContextFn> gather_stack = nullptr;
thread_local Context caller_context;

// The caller holds the log's mutex.
void publish(Log &log, TraceEntry entry) {
    if (wanted_stacks < RecordContext::ALLOC)
        entry.context_ = nullptr;
    for (const auto &tracker : log.trackers)
        tracker(entry);
    auto &ring = log.entries.at(static_cast<size_t>(entry.device_));
    ring.push_back(std::move(entry));
    while (ring.size() > log.most_entries)
        ring.pop_front();
}

void on_event(void *, const tally_event *event) noexcept {
    const auto device = static_cast<int>(event->device % most_devices);
    if (event->device != TALLY_DEVICE(TALLY_KIND_ASCEND, device) ||
        (event->flags & TALLY_EVENT_IS_EARLIER) != 0)
        return;
    const bool is_failure = event->kind == TALLY_EVENT_OOM;
    const int64_t address =
        is_failure ? event->oom->device_free_bytes : static_cast<int64_t>(event->address);
    const MempoolId_t pool{event->private_pool >> 32, event->private_pool & UINT32_MAX};
    try {
        Log &log = immortal<Log>();
        const std::lock_guard lock(log.mutex);
        const auto add = [&](TraceEntry::Action action, uint64_t size, Context context) {
            publish(log, {action, device, address, size, event->stream, pool, std::move(context)});
        };
        if (is_failure)
            add(TraceEntry::OOM, event->requested, caller_context);
        log.stacks.translate<TraceEntry::Action>(*event, caller_context,
                                                 wanted_stacks >= RecordContext::ALLOC, add);
    } catch (const std::exception &error) { // it must not unwind through the library
        TORCH_WARN("tallyheap: a trace entry of torch_npu's is lost: ", error.what());
    }
}

// The log listens only while somebody wants the events.
void change_log(const std::function<void(Log &)> &change) {
    Log &log = immortal<Log>();
    const std::lock_guard switching(log.switching);
    std::unique_lock lock(log.mutex);
    change(log);
    const bool listens = log.most_entries > 0 || !log.trackers.empty();
    if (!listens)
        log.stacks = {};
    lock.unlock();
    if (listens != (log.subscription != nullptr))
        check(listens ? tally_subscribe(nullptr, on_event, nullptr, &log.subscription)
                      : tally_unsubscribe(std::exchange(log.subscription, nullptr)));
}

void add_stacks(const Stacks &stacks, caching::SegmentInfo &segment) {
    auto address = static_cast<uint64_t>(segment.address);
    segment.context_when_allocated = find_in(stacks.of_runs, address);
    for (caching::BlockInfo &block : segment.blocks) {
        block.context_when_allocated = block.active ? find_in(stacks.of_blocks, address) : nullptr;
        address += static_cast<uint64_t>(block.size);
    }
}

} // namespace

Caller::Caller(RecordContext needed) : outer(caller_context) {
    if (C10_UNLIKELY(wanted_stacks.load(std::memory_order_relaxed) >= needed))
        if (const auto gather = gather_stack.load())
            caller_context = gather();
}

Caller::~Caller() {
    caller_context = std::move(outer);
}

void configure(bool is_enabled, caching::CreateContextFn gather, size_t most_entries,
               RecordContext when) {
    change_log([&](Log &log) {
        log.most_entries = is_enabled ? std::max<size_t>(most_entries, 1) : 0;
        log.entries = {};
        gather_stack = gather;
        wanted_stacks = is_enabled ? when : RecordContext::NEVER;
    });
}

bool is_enabled() {
    const std::lock_guard lock(immortal<Log>().mutex);
    return immortal<Log>().most_entries > 0;
}

void add_tracker(caching::AllocatorTraceTracker tracker) {
    change_log([&](Log &log) { log.trackers.push_back(std::move(tracker)); });
}

caching::SnapshotInfo snapshot() {
    caching::SnapshotInfo snapshot = native->snapshot();
    auto &segments = snapshot.segments;
    for (const int device : devices::all_open()) {
        for (const tally_piece &piece : devices::walk(device)) {
            if (has(piece, TALLY_PIECE_STARTS_RUN))
                segments.push_back(
                    segment_from<caching::SegmentInfo>(static_cast<DeviceIndex>(device), piece));
            add_block(segments.back(), piece, [](uint64_t) { return Context(); });
        }
    }
    std::ranges::sort(segments, {},
                      [](const auto &each) { return std::pair(each.device, each.address); });
    Log &log = immortal<Log>();
    const std::lock_guard lock(log.mutex);
    for (caching::SegmentInfo &segment : segments)
        add_stacks(log.stacks, segment);
    for (size_t device = 0; device < snapshot.device_traces.size(); device++)
        snapshot.device_traces[device].assign(log.entries.at(device).begin(),
                                              log.entries.at(device).end());
    return snapshot;
}

} // namespace tallyheap::npu::history
