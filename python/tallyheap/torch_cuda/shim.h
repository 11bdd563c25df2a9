// PyTorch's CUDAAllocator over tallyheap. The class changes with most releases, so this folder
// ships as source and is compiled against the installed PyTorch.
//
// The shim translates and decides nothing. What only PyTorch's own allocator can do stays with it:
// pools with a caller's allocator or no_split, uncached mode, and handles that it exported.
//
// Lock order: the pools' mutex, then the library's locks, then the history's mutex. None is held
// across an allocation or while a stack is gathered, since both may take Python's lock.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <tallyheap/heap.h>

#include <optional>

namespace tallyheap {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;
using Context = std::shared_ptr<c10::GatheredContext>;

// Tensors are still freed while static destructors run.
template <typename State> State &immortal() {
    static auto *const state = new State;
    return *state;
}

// The allocator that PyTorch would have used.
inline caching::CUDAAllocator *native = nullptr;

inline void check(tally_status status) {
    TORCH_CHECK(status == TALLY_OK, "tallyheap: ", tally_last_error());
}

namespace devices {
void init(int count);
bool are_initialized();
void check_index(DeviceIndex device);
// Opens the device if need be, which gives the process a context on it.
tally_allocator *allocator(DeviceIndex device);
bool is_open(DeviceIndex device);
std::vector<DeviceIndex> all_open();
// Whether events with this number are those of the pool that PyTorch uses.
bool is_own_pool(DeviceIndex device, uint64_t number);
std::vector<tally_piece> walk(DeviceIndex device, tally_private_pool only = 0);
cudaError_t synchronize(DeviceIndex device);
double fraction(DeviceIndex device);
void set_fraction(DeviceIndex device, double fraction);
} // namespace devices

namespace statistics {
caching::DeviceStats read(DeviceIndex device);
void reset_peaks(DeviceIndex device);
void reset_accumulated(DeviceIndex device);
size_t largest_request(DeviceIndex device, size_t device_free);
} // namespace statistics

namespace blocks {
// With an `address`, the request must be one that goes to a private pool.
void *allocate(DeviceIndex device, size_t size, cudaStream_t stream, void *address = nullptr);
void *restore(DeviceIndex device, const tally_piece &former);
void release(void *pointer);
c10::DataPtr own(DeviceIndex device, void *pointer);
// Which live blocks are in the native allocator's pools. An address alone does not tell, since a
// pool's custom allocator may get its segments from tallyheap.
void *add_native(void *pointer);
bool remove_native(void *pointer);
void record_stream(const c10::DataPtr &block, c10::cuda::CUDAStream stream);
void add_observer(caching::OutOfMemoryObserver observer);
// PyTorch's registered ways to free memory. True if any did.
bool run_free_callbacks();
} // namespace blocks

namespace pools {
using StatArray = c10::CachingAllocator::StatArray;
using Reserved = std::vector<std::pair<MempoolId_t, StatArray>>;

struct Pool {
    tally_private_pool own = 0; // 0 if the pool is the native allocator's
    int users = 0;
    std::atomic<bool> may_have_grown = false;
};

// The pool that a request goes to, if any.
std::shared_ptr<Pool> route(DeviceIndex device, cudaStream_t stream);
void begin_route(DeviceIndex device, MempoolId_t id, std::function<bool(cudaStream_t)> filter);
void end_route(DeviceIndex device, MempoolId_t id);
void count_capture(DeviceIndex device, int change);
bool any_capture();

void retain(DeviceIndex device, MempoolId_t id);
void release(DeviceIndex device, MempoolId_t id);
int use_count(DeviceIndex device, MempoolId_t id);
void lend(DeviceIndex device, MempoolId_t id, bool lends);
// Leaves a new pool to the native allocator, which the caller has told of it.
void hand_over(DeviceIndex device, MempoolId_t id);
bool is_native(DeviceIndex device, MempoolId_t id);
std::vector<tally_piece> live_blocks(DeviceIndex device, MempoolId_t id);

// Gives back the free memory of one pool that has no users, or of all. True if there was a pool.
bool drain_unused(DeviceIndex device, std::optional<MempoolId_t> only = {});
void empty_cache(DeviceIndex device);
Reserved reserved(DeviceIndex device);
void reset_reserved(DeviceIndex device, void (c10::CachingAllocator::Stat::*reset)());
} // namespace pools

namespace checkpoints {
std::shared_ptr<caching::AllocatorState> take(DeviceIndex device, MempoolId_t id);
caching::CheckpointDelta restore(DeviceIndex device,
                                 std::shared_ptr<caching::AllocatorState> state);
bool has_exactly(DeviceIndex device, MempoolId_t id, const std::unordered_set<void *> &expected);
} // namespace checkpoints

namespace history {
using Action = caching::TraceEntry::Action;

struct Settings {
    bool is_enabled = false;
    caching::CreateContextFn gather = nullptr;
    size_t most_entries = 1;
    caching::RecordContext when = caching::RecordContext::NEVER;
    std::vector<Action> skipped;
};

// Gives the events of the library calls in its scope the caller's stack, if that is wanted.
class Caller {
  public:
    explicit Caller(caching::RecordContext needed);
    Caller(const Caller &) = delete;
    Caller &operator=(const Caller &) = delete;
    ~Caller();

  private:
    bool has_gathered = false;
    Context outer;
};

void follow_native();
void configure(Settings settings, bool clears);
void add_tracker(caching::AllocatorTraceTracker tracker);
// An entry that stands for no event of the library's.
void note(Action action, DeviceIndex device, const tally_piece &piece,
          std::optional<std::string> metadata = {});
std::vector<caching::TraceEntry> entries(DeviceIndex device);
Context context_of_block(uint64_t address);
Context context_of_run(uint64_t address);
// Both are this thread's own.
std::vector<std::string> &compile_contexts();
std::string &user_metadata();

// Kept here because events need them while the library is locked.
void name_pool(tally_private_pool pool, MempoolId_t id);
void forget_pool(tally_private_pool pool);
MempoolId_t pool_name(tally_private_pool pool);
} // namespace history

namespace snapshots {
// Adds tallyheap's memory to the native allocator's snapshot.
caching::SnapshotInfo complete(caching::SnapshotInfo snapshot, MempoolId_t only);
std::vector<caching::StreamSegmentSize> mapped_sizes(DeviceIndex device);

struct Finding {
    DeviceIndex device;
    tally_piece block;
    uint64_t run_address, run_size;
};
// The live block that holds an address. Slow.
std::optional<Finding> find(const void *pointer);
} // namespace snapshots

namespace ipc {
caching::ShareableHandle share(void *pointer);
std::shared_ptr<void> open(std::string text);
// PyTorch frees a shared tensor only when somebody looks whether its readers have let go.
void collect();
} // namespace ipc

} // namespace tallyheap
