// The library's events as PyTorch's trace entries. It listens only while somebody wants them.
#include "../torch_heap.h"
#include "shim.h"

#include <c10/util/ScopeExit.h>
#include <tallyheap/events.h>

#include <deque>

namespace tallyheap::history {
namespace {

using caching::RecordContext;
using caching::TraceEntry;

struct Log {
    std::mutex switching; // taken before the library's locks
    tally_subscription *subscription = nullptr;

    std::mutex mutex;
    Settings settings;
    std::vector<caching::AllocatorTraceTracker> trackers;
    std::array<std::deque<TraceEntry>, C10_COMPILE_TIME_MAX_GPUS> entries;
    Stacks stacks;
    std::unordered_map<tally_private_pool, MempoolId_t> pool_names;
    c10::ApproximateClockToUnixTimeConverter clock;
};

std::atomic<RecordContext> wanted_stacks = RecordContext::NEVER;
thread_local Context caller_context;
thread_local bool has_stack_in_hand = false;

// These three expect the log's mutex.

void publish(Log &log, TraceEntry entry) {
    for (const auto &tracker : log.trackers)
        tracker(entry);
    const auto &skipped = log.settings.skipped;
    if (!log.settings.is_enabled ||
        std::find(skipped.begin(), skipped.end(), entry.action_) != skipped.end())
        return;
    auto &ring = log.entries.at(entry.device_);
    ring.push_back(std::move(entry));
    while (ring.size() > log.settings.most_entries)
        ring.pop_front();
}

void record(Log &log, Action action, DeviceIndex device, const tally_piece &piece, Context context,
            std::optional<std::string> metadata = {}, std::optional<MempoolId_t> pool = {}) {
    const auto &compiling = compile_contexts();
    publish(
        log,
        TraceEntry(
            action, device, piece.address, piece.size, static_cast<cudaStream_t>(piece.stream),
            pool.value_or(find_in(log.pool_names, piece.private_pool)), c10::getApproximateTime(),
            log.settings.when >= RecordContext::ALLOC ? std::move(context) : nullptr,
            compiling.empty() ? "N/A" : compiling.back(), metadata ? *metadata : user_metadata()));
}

void translate(Log &log, DeviceIndex device, const tally_event &event) {
    const auto add = [&](Action action, uint64_t size, Context context) {
        tally_piece piece{};
        piece.address = event.address;
        piece.size = size;
        piece.stream = event.stream;
        piece.private_pool = event.private_pool;
        record(log, action, device, piece, std::move(context));
    };
    log.stacks.translate<Action>(event, caller_context, log.settings.when >= RecordContext::ALLOC,
                                 add);
}

void on_event(void *, const tally_event *event) noexcept {
    const auto device = static_cast<DeviceIndex>(event->device);
    if (event->device != TALLY_DEVICE(TALLY_KIND_CUDA, device) ||
        (event->flags & TALLY_EVENT_IS_EARLIER) != 0 || !devices::is_own_pool(device, event->pool))
        return;
    try {
        Log &log = immortal<Log>();
        const std::lock_guard lock(log.mutex);
        translate(log, device, *event);
    } catch (const std::exception &error) { // it must not unwind through the library
        TORCH_WARN("tallyheap: a memory trace entry is lost: ", error.what());
    }
}

// One subscription serves all devices, since a process has only a few.
template <typename Change> void change_listeners(Change change) {
    Log &log = immortal<Log>();
    const std::lock_guard switching(log.switching);
    std::unique_lock lock(log.mutex);
    change(log);
    const bool is_wanted = log.settings.is_enabled || !log.trackers.empty();
    lock.unlock();
    if (is_wanted && log.subscription == nullptr)
        check(tally_subscribe(nullptr, on_event, nullptr, &log.subscription));
    if (!is_wanted && log.subscription != nullptr) {
        check(tally_unsubscribe(std::exchange(log.subscription, nullptr)));
        lock.lock();
        log.stacks = {}; // nothing would tell of their frees
    }
}

template <typename Use> auto with_log(Use use) {
    const std::lock_guard lock(immortal<Log>().mutex);
    return use(immortal<Log>());
}

} // namespace

Caller::Caller(RecordContext needed) {
    if (C10_LIKELY(wanted_stacks.load(std::memory_order_relaxed) < needed))
        return;
    if (const auto gather = with_log([](Log &log) { return log.settings.gather; })) {
        outer = std::exchange(caller_context, gather());
        has_gathered = true;
    }
}

Caller::~Caller() {
    if (C10_UNLIKELY(has_gathered))
        caller_context = std::move(outer);
}

Context gather_for_native() {
    if (has_stack_in_hand)
        return caller_context;
    const auto gather = with_log([](Log &log) { return log.settings.gather; });
    return gather != nullptr ? gather() : nullptr;
}

void with_stack_in_hand(const std::function<void()> &call) {
    const Caller caller(RecordContext::ALL);
    const bool had_one = std::exchange(has_stack_in_hand, true);
    const auto restore = c10::make_scope_exit([=] { has_stack_in_hand = had_one; });
    call();
}

void follow_native() {
    native->attachAllocatorTraceTracker([](const TraceEntry &entry) {
        // One allocator's failure is not yet the program's.
        if (entry.action_ != Action::SNAPSHOT && entry.action_ != Action::OOM)
            with_log([&](Log &log) { publish(log, entry); });
    });
}

void configure(Settings settings, bool clears) {
    settings.most_entries = std::max<size_t>(settings.most_entries, 1);
    settings.when = settings.is_enabled ? settings.when : RecordContext::NEVER;
    change_listeners([&](Log &log) {
        if (clears || !settings.is_enabled)
            for (auto &ring : log.entries)
                ring.clear();
        wanted_stacks = settings.when;
        log.settings = std::move(settings);
    });
}

void add_tracker(caching::AllocatorTraceTracker tracker) {
    change_listeners([&](Log &log) { log.trackers.push_back(std::move(tracker)); });
}

void note(Action action, DeviceIndex device, const tally_piece &piece,
          std::optional<std::string> metadata) {
    with_log([&](Log &log) { record(log, action, device, piece, caller_context, metadata); });
}

void note_out_of_memory(const Request &request, size_t device_free) {
    tally_piece piece{};
    piece.address = device_free;
    piece.size = request.size;
    piece.stream = request.stream;
    with_log([&](Log &log) {
        record(log, Action::OOM, request.device, piece, caller_context, {}, request.pool);
    });
}

std::vector<TraceEntry> entries(DeviceIndex device) {
    auto copy = with_log([&](Log &log) {
        return std::vector<TraceEntry>(log.entries.at(device).begin(), log.entries[device].end());
    });
    if (!copy.empty()) {
        const auto nanoseconds = immortal<Log>().clock.makeConverter();
        for (TraceEntry &entry : copy)
            entry.time_.t_ = nanoseconds(entry.time_.approx_t_) / 1000;
    }
    return copy;
}

Context context_of_block(uint64_t address) {
    return with_log([&](Log &log) { return find_in(log.stacks.of_blocks, address); });
}

Context context_of_run(uint64_t address) {
    return with_log([&](Log &log) { return find_in(log.stacks.of_runs, address); });
}

std::vector<std::string> &compile_contexts() {
    thread_local std::vector<std::string> stack;
    return stack;
}

std::string &user_metadata() {
    thread_local std::string text;
    return text;
}

void name_pool(tally_private_pool pool, MempoolId_t id) {
    with_log([&](Log &log) { log.pool_names[pool] = id; });
}

void forget_pool(tally_private_pool pool) {
    with_log([&](Log &log) { log.pool_names.erase(pool); });
}

MempoolId_t pool_name(tally_private_pool pool) {
    return with_log([&](Log &log) { return find_in(log.pool_names, pool); });
}

} // namespace tallyheap::history
