// torch_npu's NPUAllocator over tallyheap. This folder ships as source, and is compiled against the
// installed torch_npu as one unit, behind torch_observer/gpu.cpp.
//
// Graphs' pools and MemPools stay with torch_npu's own allocator. That is observed, so one set of
// books holds both.
//
// No mutex of ours is held across a call into torch_npu or an allocation, since those may wait for
// the task queue, whose threads free tensors.
#pragma once

#include "../torch_heap.h"

#include <tallyheap/pluggable.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>

namespace tallyheap::npu {

namespace caching = c10_npu::NPUCachingAllocator;
using c10::DeviceIndex;
using c10_npu::MempoolId_t;
using c10_npu::NPUStream;

constexpr int most_devices = 64;

// The allocator that torch_npu would have used, and ours. Both are null until the install.
inline caching::NPUAllocator *native = nullptr, *adapter = nullptr;

// change_current_allocator may replace the adapter, and then the native allocator never starts.
inline bool is_taken_over() {
    return caching::get() == adapter;
}

inline c10::Device device_of(int index) {
    return {c10::kPrivateUse1, static_cast<DeviceIndex>(index)};
}

namespace queue {
// No wait is safe on the queue's own threads, nor under the native allocator's lock, which they may
// need.
bool may_wait();
// Runs a call that may take that lock and then ask the library for a segment.
void inside_native(const std::function<void()> &call);
// Runs a call that waits for the queue, without Python's lock, and tells whether it has succeeded.
bool wait(int device, const std::function<void()> &call);
int32_t drain(int device);
// The queue tells of a failed operator only once, so one that a wait or a free has met is raised
// later, on any thread.
void raise_failure();
// Pending blocks come back once a task in the queue has told the pool how far that has come.
void owe_mark(int device);
void send_marks();
// Waits for a mark. It gives up after a while, so it is safe under a lock that the queue needs.
void await_mark(int device);
} // namespace queue

namespace devices {
// The first call opens the device, which gives the process a context on it.
tally_allocator *allocator(int device);
bool is_open(int device);
std::vector<int> all_open();
std::vector<tally_piece> walk(int device);
// Gives the driver's free and total bytes.
std::pair<size_t, size_t> memory(int device);
// Whether the library's cache is larger than the room that the native allocator has beside it.
bool is_cache_in_the_way(int device);
double fraction(int device);
void set_fraction(int device, double fraction);
// Gives each allocator what the other has left of the fraction.
void share_limit(int device);
void empty_cache(int device);
} // namespace devices

namespace routes {
void begin(int device, MempoolId_t id, std::function<bool(aclrtStream)> filter);
void end(int device, MempoolId_t id);
bool any();
bool leads_to_pool(int device, aclrtStream stream);
} // namespace routes

namespace blocks {
void *allocate(int device, size_t size, aclrtStream stream);
void release(void *pointer);
c10::DataPtr own(int device, void *pointer, size_t offset = 0);
// A checkpoint frees and restores the native allocator's blocks.
void adopt(caching::CheckpointDelta &delta, int device);
bool is_own(void *pointer);
// If the block is the native allocator's, gives it to `use` in a form that the allocator accepts.
bool as_native(void *pointer, const std::function<void(const c10::DataPtr &)> &use);
void record_stream(void *pointer, NPUStream stream);
void erase_stream(void *pointer, NPUStream stream);
// Frees the blocks that other devices have finished with, and tells whether there were any. To
// wait for those devices, call it inside queue::wait.
bool collect_lent(bool waits);
bool is_safe(void *pointer);
void mark_safe(void *pointer);
void mark_all_unsafe(int device);
void add_observer(caching::OutOfMemoryObserver observer);
void tell_observers(int device, size_t size);
} // namespace blocks

namespace engines {
void follow();
} // namespace engines

namespace history {
// Gives the events in its scope the caller's stack, if that is wanted.
class Caller {
  public:
    explicit Caller(caching::RecordContext needed);
    Caller(const Caller &) = delete;
    Caller &operator=(const Caller &) = delete;
    ~Caller();

  private:
    Context outer;
};

void configure(bool is_enabled, caching::CreateContextFn gather, size_t most_entries,
               caching::RecordContext when);
bool is_enabled();
void add_tracker(caching::AllocatorTraceTracker tracker);
caching::SnapshotInfo snapshot();
} // namespace history

} // namespace tallyheap::npu
