// PyTorch's pool ids and routes, as private pools.
//
// A graph is replayed, and its outputs are read, on streams that nobody declares. So a pool that
// has lost its last user stays private, and gives memory back only after the device has finished.
#include "shim.h"

#include <map>

namespace tallyheap::pools {
namespace {

struct Route {
    MempoolId_t id;
    std::function<bool(cudaStream_t)> filter;
    std::shared_ptr<Pool> pool;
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
};

// One device's share of the table, locked.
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
        check(tally_private_pool_create(devices::allocator(table.device), &created->own));
        history::name_pool(created->own, id);
        table->pools.emplace(id, std::move(created));
    }
    table.at(id)->users++;
    return table.at(id);
}

// True if the pool holds nothing.
bool recount(const Locked &table, MempoolId_t id, Pool &pool) {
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
            recount(table, id, *pool);
}

void dissolve(const Locked &table, Pool &pool) {
    check(tally_private_pool_release(devices::allocator(table.device), pool.own));
    history::forget_pool(std::exchange(pool.own, 0));
}

std::vector<MempoolId_t> unused(const Locked &table, std::optional<MempoolId_t> only) {
    std::vector<MempoolId_t> found;
    for (const auto &[id, pool] : table->pools)
        if (pool->own != 0 && pool->users == 0 && only.value_or(id) == id)
            found.push_back(id);
    return found;
}

void drain(const Locked &table, const std::vector<MempoolId_t> &ids) {
    C10_CUDA_CHECK(devices::synchronize(table.device));
    recount_grown(table);
    for (const MempoolId_t &id : ids) {
        Pool &pool = *table.at(id);
        check(tally_private_pool_trim(devices::allocator(table.device), pool.own));
        if (recount(table, id, pool)) {
            dissolve(table, pool);
            table->pools.erase(id);
        }
    }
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

void begin_route(DeviceIndex device, MempoolId_t id, std::function<bool(cudaStream_t)> filter) {
    if (is_native(device, id))
        native->beginAllocateToPool(device, id, filter);
    const Locked table(device);
    table->routes.push_back({id, std::move(filter), add_user(table, id)});
    immortal<Table>().routes++;
}

void end_route(DeviceIndex device, MempoolId_t id) {
    if (is_native(device, id))
        native->endAllocateToPool(device, id);
    const Locked table(device);
    auto &routes = table->routes;
    const auto found = std::find_if(routes.rbegin(), routes.rend(),
                                    [id](const Route &each) { return each.id == id; });
    TORCH_CHECK(found != routes.rend(), "endAllocatePool: not currently recording to mempool_id");
    routes.erase(std::next(found).base());
    immortal<Table>().routes--;
}

void count_capture(DeviceIndex device, int change) {
    const Locked table(device);
    check((change > 0 ? tally_capture_begin : tally_capture_end)(devices::allocator(device)));
    immortal<Table>().captures += change;
}

bool any_capture() {
    return immortal<Table>().captures > 0;
}

void retain(DeviceIndex device, MempoolId_t id) {
    if (is_native(device, id))
        native->createOrIncrefPool(device, id);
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
    if (const tally_private_pool pool = table.at(id)->own; pool != 0)
        check(tally_private_pool_set_lending(devices::allocator(device), pool, lends));
}

void hand_over(DeviceIndex device, MempoolId_t id) {
    const Locked table(device);
    if (Pool &pool = *table.at(id); pool.own != 0)
        dissolve(table, pool);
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
    const Locked table(device);
    const auto ids = unused(table, only);
    if (ids.empty() || any_capture())
        return false;
    drain(table, ids);
    return true;
}

// Programs count on this to wait for the device, since cudaFree does.
void empty_cache(DeviceIndex device) {
    const Locked table(device);
    if (any_capture())
        return;
    drain(table, unused(table, {}));
    check(tally_trim(devices::allocator(device)));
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
