// A walk of the heap in PyTorch's terms. Each run is a segment, as with expandable segments.
#include "../torch_heap.h"
#include "shim.h"

#include <map>

namespace tallyheap::snapshots {
namespace {

caching::SegmentInfo start_segment(DeviceIndex device, const tally_piece &first) {
    auto segment = segment_from<caching::SegmentInfo>(device, first);
    segment.owner_private_pool_id = history::pool_name(first.private_pool);
    segment.context_when_allocated = history::context_of_run(first.address);
    return segment;
}

// PyTorch gives a large block a segment of its own. Within a run, that is as true of one which
// shares no page with its neighbour.
bool parts_from(const caching::BlockInfo &before, const tally_piece &piece) {
    constexpr uint64_t page = 2 << 20, large = 10 << 20;
    return !has(piece, TALLY_PIECE_IN_SEGMENT) && piece.state == TALLY_PIECE_LIVE &&
           piece.address % page == 0 &&
           (piece.size >= large || (before.allocated && before.size >= large));
}

// The whole snapshot keeps runs whole, since the viewer replays the trace's mappings against them.
std::vector<caching::SegmentInfo> segments_of(DeviceIndex device, bool divides_runs) {
    std::vector<caching::SegmentInfo> segments;
    for (const tally_piece &piece : devices::walk(device)) {
        if (has(piece, TALLY_PIECE_STARTS_RUN) ||
            (divides_runs && parts_from(segments.back().blocks.back(), piece)))
            segments.push_back(start_segment(device, piece));
        add_block(segments.back(), piece, history::context_of_block);
    }
    return segments;
}

} // namespace

caching::SnapshotInfo complete(caching::SnapshotInfo snapshot, MempoolId_t only) {
    auto &all = snapshot.segments;
    for (const DeviceIndex device : devices::all_open())
        for (auto &segment : segments_of(device, only != MempoolId_t{}))
            if (only == MempoolId_t{} || only == segment.owner_private_pool_id)
                all.push_back(std::move(segment));
    std::sort(all.begin(), all.end(), [](const auto &a, const auto &b) {
        return std::pair(a.device, a.address) < std::pair(b.device, b.address);
    });
    for (size_t index = 0; index < snapshot.device_traces.size(); index++) {
        const auto device = static_cast<DeviceIndex>(index);
        snapshot.device_traces[index] = history::entries(device);
        tally_piece active{};
        for (const auto &segment : all)
            active.size += segment.device == device ? segment.active_size : 0;
        history::note(history::Action::SNAPSHOT, device, active);
    }
    return snapshot;
}

std::vector<caching::StreamSegmentSize> mapped_sizes(DeviceIndex device) {
    std::map<std::pair<tally_stream, bool>, size_t> sums;
    for (const tally_piece &piece : devices::walk(device))
        if (!has(piece, TALLY_PIECE_IN_SEGMENT))
            sums[{piece.stream, has(piece, TALLY_PIECE_AMONG_SMALL)}] += piece.size;
    std::vector<caching::StreamSegmentSize> sizes;
    sizes.reserve(sums.size());
    for (const auto &[key, size] : sums)
        sizes.emplace_back(static_cast<cudaStream_t>(key.first), key.second, size);
    return sizes;
}

std::optional<Finding> find(const void *pointer) {
    const auto address = reinterpret_cast<uint64_t>(pointer);
    for (const DeviceIndex device : devices::all_open()) {
        Finding finding{device, {}, 0, 0};
        for (const tally_piece &piece : devices::walk(device)) {
            if (has(piece, TALLY_PIECE_STARTS_RUN) && finding.block.size != 0)
                break;
            if (has(piece, TALLY_PIECE_STARTS_RUN))
                finding.run_address = piece.address;
            finding.run_size = piece.address + piece.size - finding.run_address;
            if (piece.state == TALLY_PIECE_LIVE && address - piece.address < piece.size)
                finding.block = piece;
        }
        if (finding.block.size != 0)
            return finding;
    }
    return {};
}

} // namespace tallyheap::snapshots
