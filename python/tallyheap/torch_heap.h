// The library's heap and events, as the snapshots and trace entries of PyTorch or of torch_npu.
#pragma once

#include "torch_adapter.h"

#include <tallyheap/events.h>

#include <unordered_map>

namespace tallyheap {

template <typename Map> typename Map::mapped_type find_in(const Map &map, uint64_t key) {
    const auto found = map.find(key);
    return found != map.end() ? found->second : typename Map::mapped_type{};
}

inline bool has(const tally_piece &piece, uint32_t flag) {
    return (piece.flags & flag) != 0;
}

template <typename Segment>
Segment segment_from(c10::DeviceIndex device, const tally_piece &first) {
    Segment segment;
    segment.device = device;
    segment.address = first.address;
    segment.stream = static_cast<decltype(segment.stream)>(first.stream);
    segment.is_large = !has(first, TALLY_PIECE_AMONG_SMALL);
    segment.is_expandable = !has(first, TALLY_PIECE_IN_SEGMENT);
    return segment;
}

void add_block(auto &segment, const tally_piece &piece, const auto &context_of) {
    auto &block = segment.blocks.emplace_back();
    block.size = piece.size;
    block.requested_size = piece.requested;
    block.allocated = piece.state == TALLY_PIECE_LIVE;
    block.active = piece.state != TALLY_PIECE_CACHED;
    block.context_when_allocated = block.active ? context_of(piece.address) : nullptr;
    segment.total_size += piece.size;
    segment.requested_size += piece.requested;
    segment.allocated_size += block.allocated ? piece.size : 0;
    segment.active_size += block.active ? piece.size : 0;
}

// Where blocks and runs were allocated, by address.
struct Stacks {
    std::unordered_map<uint64_t, Context> of_blocks, of_runs;

    // Calls add(action, size, context) for each trace entry that the event stands for.
    template <typename Action>
    void translate(const tally_event &event, const Context &caller, bool keeps_runs,
                   const auto &add) {
        const bool is_segment = (event.flags & TALLY_EVENT_IS_SEGMENT) != 0;
        const bool is_spare = (event.flags & TALLY_EVENT_IS_SPARE) != 0;
        const auto add_free = [&](Action action) {
            add(action, event.requested, caller ? caller : find_in(of_blocks, event.address));
        };
        switch (event.kind) {
        case TALLY_EVENT_ALLOC:
            if (caller)
                of_blocks[event.address] = caller;
            return add(Action::ALLOC, event.requested, caller);
        case TALLY_EVENT_FREE:
            add_free(Action::FREE_REQUESTED);
            if ((event.flags & TALLY_EVENT_IS_PENDING) != 0)
                return;
            [[fallthrough]];
        case TALLY_EVENT_REUSABLE:
            add_free(Action::FREE_COMPLETED);
            of_blocks.erase(event.address);
            return;
        // PyTorch knows no memory with two addresses, so to its tools such memory moves.
        case TALLY_EVENT_MAP:
        case TALLY_EVENT_RESUME:
            if (is_spare)
                return;
            if (caller && keeps_runs)
                of_runs[event.address] = caller;
            return add(is_segment ? Action::SEGMENT_ALLOC : Action::SEGMENT_MAP, event.size,
                       caller);
        case TALLY_EVENT_UNMAP:
        case TALLY_EVENT_SPARE:
            of_runs.erase(event.address);
            if (!is_spare)
                add(is_segment ? Action::SEGMENT_FREE : Action::SEGMENT_UNMAP, event.size, caller);
            return;
        default:
            return;
        }
    }
};

} // namespace tallyheap
