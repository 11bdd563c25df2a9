// PyTorch's CUDAAllocator over tallyheap. The class changes with most releases, so this folder
// ships as source and is compiled against the installed PyTorch.
//
// The shim translates and decides nothing. What only PyTorch's own allocator can do stays with it:
// pools with a caller's allocator or no_split, uncached mode, and handles that it exported.
//
// Lock order: the native allocator's lock, a limit's mutex, the statistics' or the pools' mutex,
// the library's locks, the history's mutex. None of ours is held while the host waits for a device,
// nor across an allocation or while a stack is gathered, since those may take Python's lock.
#pragma once

#include "../torch_adapter.h"

#include <c10/cuda/CUDACachingAllocator.h>

#include <optional>

namespace tallyheap {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

// The allocator that PyTorch would have used.
inline caching::CUDAAllocator *native = nullptr;

struct Request {
    DeviceIndex device;
    size_t size;
    cudaStream_t stream;
    MempoolId_t pool; // (0, 0) outside private pools
};

namespace settings {
// PyTorch asserts that the `backend` in its settings is the allocator's name.
bool are_being_parsed();
// In this order: at the install, before CUDA starts, once it has, and for each device.
void listen();
void read_variables();
void start();
void apply(tally_allocator *pool);
// Refuses a tracker that would register mapped memory with NCCL.
void prepare_for_tracker();
} // namespace settings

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
// Of the live block that holds the address, or 0 if the library has none on this device.
int64_t size_of(DeviceIndex device, const void *pointer);
// An override may have no options, which is no failure.
tally_status configure(tally_allocator *pool, const char *options);
} // namespace devices

namespace limits {
void init(int device_count);
void open(DeviceIndex device, tally_allocator *pool, size_t total);
double fraction(DeviceIndex device);
void set_fraction(DeviceIndex device, double fraction);
// What both allocators may hold together, and how much lower the pool's own limit is.
int64_t whole(DeviceIndex device);
int64_t withheld(DeviceIndex device);
// How much more the pool can take from the driver.
int64_t room(DeviceIndex device);
void update_pool(DeviceIndex device);
void update_native(DeviceIndex device);
} // namespace limits

namespace statistics {
// What the native allocator holds: in blocks of the library's, and from elsewhere.
struct NativeBytes {
    int64_t inside, outside;
    int64_t all() const {
        return inside + outside;
    }
};

void follow_native();
void open(DeviceIndex device, size_t total);
// The peak of a sum is seen only by looking after each call that raises either part.
void read_native(DeviceIndex device);
void note_allocation(DeviceIndex device);
NativeBytes native_bytes(DeviceIndex device);
uint64_t native_releases(DeviceIndex device);
// For failures that the library has not counted, or that the program does not see.
void correct_ooms(DeviceIndex device, int change);
caching::DeviceStats read(DeviceIndex device);
void reset_peaks(DeviceIndex device);
void reset_accumulated(DeviceIndex device);
size_t largest_request(DeviceIndex device, size_t device_free);
} // namespace statistics

namespace blocks {
// With an `address`, the request must be one that goes to a private pool.
void *allocate(DeviceIndex device, size_t size, cudaStream_t stream, void *address = nullptr);
void *restore(DeviceIndex device, MempoolId_t id, const tally_piece &former);
void release(void *pointer);
c10::DataPtr own(DeviceIndex device, void *pointer);
void record_stream(const c10::DataPtr &block, c10::cuda::CUDAStream stream);
// PyTorch's registered ways to free memory. True if any did.
bool run_free_callbacks();
} // namespace blocks

namespace native_pools {
// Both give NULL if there is no memory. A borrowed block is from a pool with use_on_oom.
void *allocate(DeviceIndex device, size_t size, cudaStream_t stream);
void *borrow(DeviceIndex device, size_t size, cudaStream_t stream);
// False if the block is not theirs.
bool release(void *pointer);
// Which live blocks are theirs. An address alone does not tell, since a pool's custom allocator may
// get its segments from tallyheap.
void *add(DeviceIndex device, void *pointer);
std::optional<DeviceIndex> remove(void *pointer);
bool contains(void *pointer);
void record_stream(const c10::DataPtr &block, c10::cuda::CUDAStream stream);
// Follows each call that may have changed what the native allocator holds.
void settle(DeviceIndex device);
void empty_cache(MempoolId_t id);
// True if any of their memory has gone back since this thread last asked.
bool give_back(DeviceIndex device);
} // namespace native_pools

namespace out_of_memory {
void add_observer(caching::OutOfMemoryObserver observer);
// These two come right after the library's refusal.
void *borrow_or_raise(const Request &request);
[[noreturn]] void raise_for_size(const Request &request);
[[noreturn]] void raise_for_native_pool(const Request &request);
} // namespace out_of_memory

namespace pools {
using StatArray = c10::CachingAllocator::StatArray;
using Reserved = std::vector<std::pair<MempoolId_t, StatArray>>;

struct Pool {
    MempoolId_t id;
    tally_private_pool own = 0; // 0 if the pool is the native allocator's
    int users = 0, drainers = 0;
    bool lends = false, has_had_route = false;
    std::atomic<bool> may_have_grown = false;
};

// The pool that a request goes to, if any.
std::shared_ptr<Pool> route(DeviceIndex device, cudaStream_t stream);
// A route for a capture counts as one until it ends, or until begin_capture takes over.
void begin_route(DeviceIndex device, MempoolId_t id, std::function<bool(cudaStream_t)> filter,
                 bool is_for_capture);
void end_route(DeviceIndex device, MempoolId_t id);
void begin_capture(DeviceIndex device);
void end_capture(DeviceIndex device);
bool any_capture();
// Waiting for a device would ruin a capture, so none begins meanwhile. False if one is under way.
bool outside_captures(const std::function<void()> &wait);

void retain(DeviceIndex device, MempoolId_t id);
void release(DeviceIndex device, MempoolId_t id);
int use_count(DeviceIndex device, MempoolId_t id);
void lend(DeviceIndex device, MempoolId_t id, bool lends);
// Leaves a new pool to the native allocator, which the caller has told of it. True if it lends.
bool hand_over(DeviceIndex device, MempoolId_t id);
std::vector<MempoolId_t> native_lenders(DeviceIndex device);
bool is_native(DeviceIndex device, MempoolId_t id);
std::vector<tally_piece> live_blocks(DeviceIndex device, MempoolId_t id);

// Gives back the free memory of one pool that has no users, or of all. True if there was a pool.
bool drain_unused(DeviceIndex device, std::optional<MempoolId_t> only = {});
// False if a capture forbids it.
bool empty_cache(DeviceIndex device);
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

// What the native allocator gathers stacks with. Within `call`, it gets one taken beforehand.
Context gather_for_native();
void with_stack_in_hand(const std::function<void()> &call);

void follow_native();
void configure(Settings settings, bool clears);
void add_tracker(caching::AllocatorTraceTracker tracker);
// An entry that stands for no event of the library's.
void note(Action action, DeviceIndex device, const tally_piece &piece,
          std::optional<std::string> metadata = {});
void note_out_of_memory(const Request &request, size_t device_free);
std::vector<caching::TraceEntry> entries(DeviceIndex device);
Context context_of_block(uint64_t address);
Context context_of_run(uint64_t address);
// These two belong to the calling thread.
std::vector<std::string> &compile_contexts();
std::string &user_metadata();

// The names of pools are kept here because events need them while the library is locked.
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
