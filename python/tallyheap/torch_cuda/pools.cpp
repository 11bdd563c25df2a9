// PyTorch's pool ids and routes, as private pools.
//
// A graph is replayed, and its outputs are read, on streams that nobody declares. So a pool that
// has lost its last user stays private, and gives memory back only after the device has finished.
#include "shim.h"

#include <c10/cuda/CUDAStream.h>
#include <c10/util/ScopeExit.h>

#include <condition_variable>
#include <map>

namespace tallyheap::pools {
namespace {

struct Route {
    std::function<bool(cudaStream_t)> filter;
    std::shared_ptr<Pool> pool;
    bool counts_as_capture;
};

struct OnDevice {
    std::map<MempoolId_t, std::shared_ptr<Pool>> pools;
    std::map<MempoolId_t, StatArray> reserved; // outlives the pool, as in PyTorch
    std::vector<Route> routes;                 // the newest that matches wins
};

struct Table {
    std::mutex mutex;
    std::array<OnDevice, C10_COMPILE_TIME_MAX_GPUS> devices;
    std::atomic<int> routes = 0, captures = 0;
    int waiters = 0; // threads in outside_captures
    std::condition_variable no_waiters;
};

using Pools = std::vector<std::shared_ptr<Pool>>;

// One device's share of the table, locked. Open the device first if the library is to be called.
class Locked {
  public:
    explicit Locked(DeviceIndex device) : lock(immortal<Table>().mutex), device(device) {
        devices::check_index(device);
    }

    OnDevice *operator->() const {
        return &immortal<Table>().devices[device];
    }

    const std::shared_ptr<Pool> &at(MempoolId_t id) const {
        const auto found = (*this)->pools.find(id);
        TORCH_CHECK(found != (*this)->pools.end(), "Could not find pool of id (", id.first, ", ",
                    id.second, ")");
        return found->second;
    }

    const std::lock_guard<std::mutex> lock;
    const DeviceIndex device;
};

const std::shared_ptr<Pool> &add_user(const Locked &table, MempoolId_t id) {
    if (!table->pools.contains(id)) {
        auto created = std::make_shared<Pool>();
        created->id = id;
        check(tally_private_pool_create(devices::allocator(table.device), &created->own));
        history::name_pool(created->own, id);
        table->pools.emplace(id, std::move(created));
    }
    table.at(id)->users++;
    return table.at(id);
}

// True if the pool holds nothing.
bool recount(const Locked &table, Pool &pool) {
    const MempoolId_t id = pool.id;
    pool.may_have_grown = false;
    std::array<int64_t, 3> sizes{};
    for (const tally_piece &piece : devices::walk(table.device, pool.own)) {
        sizes[0] += static_cast<int64_t>(piece.size);
        sizes[(piece.flags & TALLY_PIECE_AMONG_SMALL) != 0 ? 1 : 2] +=
            static_cast<int64_t>(piece.size);
    }
    if (sizes[0] == 0 && !table->reserved.contains(id))
        return true;
    for (size_t i = 0; i < sizes.size(); i++) {
        auto &stat = table->reserved[id][i];
        if (sizes[i] >= stat.current)
            stat.increase(sizes[i] - stat.current);
        else
            stat.decrease(stat.current - sizes[i]);
    }
    return sizes[0] == 0;
}

// A pool only grows until it is drained, so counting late loses no peak.
void recount_grown(const Locked &table) {
    for (const auto &[id, pool] : table->pools)
        if (pool->may_have_grown)
            recount(table, *pool);
}

void dissolve(DeviceIndex device, tally_private_pool own) {
    check(tally_private_pool_release(devices::allocator(device), own));
    history::forget_pool(own);
}

Pools claim_unused(const Locked &table, std::optional<MempoolId_t> only) {
    recount_grown(table);
    Pools found;
    for (const auto &[id, pool] : table->pools)
        if (pool->own != 0 && pool->users == 0 && only.value_or(id) == id)
            found.push_back(pool);
    for (const auto &pool : found)
        pool->drainers++;
    return found;
}

// True if the pool has left the table. It may have got a user or another drainer meanwhile.
bool drop_if_empty(const Locked &table, Pool &pool) {
    return recount(table, pool) && pool.users == 0 && pool.drainers == 1 &&
           table->pools.erase(pool.id) != 0;
}

// No graph can come to need the pools' memory meanwhile, since this runs outside captures.
void drain(DeviceIndex device, const Pools &claimed) {
    const auto unclaim = c10::make_scope_exit([&] {
        const Locked table(device);
        for (const auto &pool : claimed)
            pool->drainers--;
    });
    C10_CUDA_CHECK(devices::synchronize(device));
    for (const auto &pool : claimed) {
        check(tally_private_pool_trim(devices::allocator(device), pool->own));
        if (drop_if_empty(Locked(device), *pool))
            dissolve(device, pool->own);
    }
}

void add_capture(DeviceIndex device) {
    Table &table = immortal<Table>();
    tally_allocator *allocator = devices::allocator(device);
    std::unique_lock lock(table.mutex);
    table.captures++;
    table.no_waiters.wait(lock, [&] { return table.waiters == 0; });
    lock.unlock();
    const tally_status status = tally_capture_begin(allocator);
    table.captures -= status != TALLY_OK ? 1 : 0;
    check(status);
}

// The program may have begun a capture through CUDA itself.
bool current_stream_captures(DeviceIndex device) {
    auto status = cudaStreamCaptureStatusActive;
    C10_CUDA_IGNORE_ERROR(cudaStreamIsCapturing(c10::cuda::getCurrentCUDAStream(device), &status));
    return status != cudaStreamCaptureStatusNone;
}

// Nothing can go back during a capture. PyTorch empties its cache at each shortage, and the library
// gives back only the shortfall, so a pool could start with less room here than it has there.
void make_room_for_new_pool(DeviceIndex device, MempoolId_t id) {
    if (const Locked table(device); table->pools.contains(id) && table.at(id)->has_had_route)
        return;
    outside_captures([&] {
        auto stats = TALLY_INIT(tally_stats);
        check(tally_get_stats(devices::allocator(device), &stats));
        const int64_t idle = stats.cached.all.current + stats.pending.all.current;
        if (idle > 0 && !current_stream_captures(device) && idle > limits::room(device))
            check(tally_trim(devices::allocator(device)));
    });
}

// These two say whether the route counted as a capture.

bool remove_route(const Locked &table, MempoolId_t id) {
    auto &routes = table->routes;
    const auto found = std::find_if(routes.rbegin(), routes.rend(),
                                    [id](const Route &each) { return each.pool->id == id; });
    TORCH_CHECK(found != routes.rend(), "endAllocatePool: not currently recording to mempool_id");
    const bool counted = found->counts_as_capture;
    routes.erase(std::next(found).base());
    immortal<Table>().routes--;
    return counted;
}

bool stop_counting_newest_route(const Locked &table) {
    return std::any_of(table->routes.rbegin(), table->routes.rend(),
                       [](Route &each) { return std::exchange(each.counts_as_capture, false); });
}

} // namespace

std::shared_ptr<Pool> route(DeviceIndex device, cudaStream_t stream) {
    if (C10_LIKELY(immortal<Table>().routes == 0))
        return nullptr;
    const Locked table(device);
    for (auto each = table->routes.rbegin(); each != table->routes.rend(); ++each)
        if (each->filter(stream))
            return each->pool;
    return nullptr;
}

void begin_route(DeviceIndex device, MempoolId_t id, std::function<bool(cudaStream_t)> filter,
                 bool is_for_capture) {
    devices::allocator(device);
    if (is_for_capture) {
        make_room_for_new_pool(device, id);
        add_capture(device);
    }
    try {
        if (is_native(device, id))
            native->beginAllocateToPool(device, id, filter);
        const Locked table(device);
        table->routes.push_back({std::move(filter), add_user(table, id), is_for_capture});
        table.at(id)->has_had_route = true;
        immortal<Table>().routes++;
    } catch (...) {
        if (is_for_capture)
            end_capture(device);
        throw;
    }
}

void end_route(DeviceIndex device, MempoolId_t id) {
    if (is_native(device, id))
        native->endAllocateToPool(device, id);
    if (remove_route(Locked(device), id))
        end_capture(device);
}

void begin_capture(DeviceIndex device) {
    if (!stop_counting_newest_route(Locked(device)))
        add_capture(device);
}

void end_capture(DeviceIndex device) {
    check(tally_capture_end(devices::allocator(device)));
    immortal<Table>().captures--;
}

bool outside_captures(const std::function<void()> &wait) {
    Table &table = immortal<Table>();
    std::unique_lock lock(table.mutex);
    if (table.captures > 0)
        return false;
    table.waiters++;
    lock.unlock();
    const auto leave = c10::make_scope_exit([&] {
        lock.lock();
        if (--table.waiters == 0)
            table.no_waiters.notify_all();
    });
    wait();
    return true;
}

bool any_capture() {
    return immortal<Table>().captures > 0;
}

void retain(DeviceIndex device, MempoolId_t id) {
    if (is_native(device, id))
        native->createOrIncrefPool(device, id);
    devices::allocator(device);
    add_user(Locked(device), id);
}

void release(DeviceIndex device, MempoolId_t id) {
    if (is_native(device, id))
        native->releasePool(device, id);
    const Locked table(device);
    Pool &pool = *table.at(id);
    TORCH_CHECK(pool.users > 0, "pool (", id.first, ", ", id.second, ") has been released");
    pool.users--;
}

int use_count(DeviceIndex device, MempoolId_t id) {
    return Locked(device).at(id)->users;
}

void lend(DeviceIndex device, MempoolId_t id, bool lends) {
    const Locked table(device);
    table.at(id)->lends = lends;
    if (const tally_private_pool pool = table.at(id)->own; pool != 0)
        check(tally_private_pool_set_lending(devices::allocator(device), pool, lends));
}

bool hand_over(DeviceIndex device, MempoolId_t id) {
    const auto [own, lends] = [&] {
        const Locked table(device);
        return std::pair(std::exchange(table.at(id)->own, 0), table.at(id)->lends);
    }();
    if (own != 0)
        dissolve(device, own);
    return lends;
}

std::vector<MempoolId_t> native_lenders(DeviceIndex device) {
    const Locked table(device);
    std::vector<MempoolId_t> found;
    for (const auto &[id, pool] : table->pools)
        if (pool->own == 0 && pool->lends && pool->users > 0)
            found.push_back(id);
    return found;
}

bool is_native(DeviceIndex device, MempoolId_t id) {
    const Locked table(device);
    return table->pools.contains(id) && table.at(id)->own == 0;
}

std::vector<tally_piece> live_blocks(DeviceIndex device, MempoolId_t id) {
    const Locked table(device);
    auto pieces = devices::walk(device, table.at(id)->own);
    std::erase_if(pieces, [](const tally_piece &each) { return each.state != TALLY_PIECE_LIVE; });
    return pieces;
}

bool drain_unused(DeviceIndex device, std::optional<MempoolId_t> only) {
    Pools claimed;
    outside_captures([&] {
        claimed = claim_unused(Locked(device), only);
        if (!claimed.empty())
            drain(device, claimed);
    });
    return !claimed.empty();
}

// It always waits for the device. Programs count on that, since PyTorch's own calls cudaFree.
bool empty_cache(DeviceIndex device) {
    return outside_captures([&] {
        const Pools claimed = claim_unused(Locked(device), {});
        drain(device, claimed);
        check(tally_trim(devices::allocator(device)));
    });
}

Reserved reserved(DeviceIndex device) {
    const Locked table(device);
    recount_grown(table);
    return {table->reserved.begin(), table->reserved.end()};
}

void reset_reserved(DeviceIndex device, void (c10::CachingAllocator::Stat::*reset)()) {
    const Locked table(device);
    recount_grown(table);
    for (auto &[id, stats] : table->reserved)
        for (auto &stat : stats)
            (stat.*reset)();
}

} // namespace tallyheap::pools
