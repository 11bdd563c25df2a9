// The state of a pool is its live blocks. CUDA graph trees go back to one before they branch.
#include "shim.h"

namespace tallyheap::checkpoints {
namespace {

struct Checkpoint final : caching::AllocatorState {
    MempoolId_t id;
    std::vector<tally_piece> blocks;
};

// Every tensor has our deleter, whichever allocator its block is from.
caching::CheckpointDelta adopt(DeviceIndex device, caching::CheckpointDelta delta) {
    for (void *pointer : delta.ptrs_freed)
        native_pools::remove(pointer);
    for (c10::DataPtr &block : delta.dataptrs_allocd)
        block = blocks::own(device, native_pools::add(device, block.release_context()));
    native_pools::settle(device);
    return delta;
}

} // namespace

std::shared_ptr<caching::AllocatorState> take(DeviceIndex device, MempoolId_t id) {
    if (pools::is_native(device, id))
        return native->getCheckpointState(device, id);
    auto checkpoint = std::make_shared<Checkpoint>();
    checkpoint->id = id;
    checkpoint->blocks = pools::live_blocks(device, id);
    return checkpoint;
}

caching::CheckpointDelta restore(DeviceIndex device,
                                 std::shared_ptr<caching::AllocatorState> state) {
    const auto *checkpoint = dynamic_cast<const Checkpoint *>(state.get());
    if (checkpoint == nullptr)
        return adopt(device, native->setCheckpointPoolState(device, std::move(state)));
    TORCH_CHECK(pools::use_count(device, checkpoint->id) > 0,
                "Not expected to checkpoint freeable graph");
    caching::CheckpointDelta delta;
    for (const tally_piece &block : pools::live_blocks(device, checkpoint->id)) {
        delta.ptrs_freed.push_back(reinterpret_cast<void *>(block.address));
        blocks::release(delta.ptrs_freed.back());
    }
    for (const tally_piece &block : checkpoint->blocks)
        delta.dataptrs_allocd.push_back(
            blocks::own(device, blocks::restore(device, checkpoint->id, block)));
    return delta;
}

bool has_exactly(DeviceIndex device, MempoolId_t id, const std::unordered_set<void *> &expected) {
    if (pools::is_native(device, id))
        return native->checkPoolLiveAllocations(device, id, expected);
    const auto live = pools::live_blocks(device, id);
    return live.size() == expected.size() &&
           std::all_of(live.begin(), live.end(), [&](const tally_piece &block) {
               return expected.contains(reinterpret_cast<void *>(block.address));
           });
}

} // namespace tallyheap::checkpoints
