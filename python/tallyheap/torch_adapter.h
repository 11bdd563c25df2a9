// What the adapters for CUDA and for torch_npu both build on.
#pragma once

#include <tallyheap/heap.h>

#include <c10/core/Allocator.h>

#include <vector>

namespace tallyheap {

using Context = std::shared_ptr<c10::GatheredContext>;

// The state is never destroyed, since tensors are still freed while static destructors run.
template <typename State> State &immortal() {
    static auto *const state = new State;
    return *state;
}

inline void check(tally_status status) {
    TORCH_CHECK(status == TALLY_OK, "tallyheap: ", tally_last_error());
}

inline tally_status walk_heap(tally_allocator *allocator, tally_private_pool only,
                              std::vector<tally_piece> &pieces) {
    const auto keep = [](void *list, const tally_piece *piece) noexcept {
        static_cast<std::vector<tally_piece> *>(list)->push_back(*piece);
    };
    return tally_heap_walk(allocator, only, keep, &pieces);
}

} // namespace tallyheap
