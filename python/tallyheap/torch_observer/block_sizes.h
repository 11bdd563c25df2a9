// The size of each block that PyTorch's caching allocator hands out. Its hook tells only the size
// that was requested, so this follows its rules for rounding and splitting.
#pragma once

#include <c10/core/AllocatorConfig.h>

#include <bit>
#include <memory_resource>
#include <set>

namespace tallyheap::gpu_observer {

using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;

constexpr size_t block_unit = 512, largest_small_block = size_t{1} << 20;
constexpr size_t small_segment = size_t{2} << 20;

// How the pool of a block splits a free range that is larger than the request.
enum class Splitting { ALWAYS, IF_WORTHWHILE, NEVER };

class BlockSizes {
  public:
    void add_segment(uint64_t address, size_t size) {
        edges.insert(end_of(address, size));
    }

    void remove_segment(uint64_t address, size_t size) {
        edges.erase(end_of(address, size));
    }

    // A small block is always split off, so only those of unsplit pools need to be known.
    static bool needs_edge(size_t requested, Splitting splitting) {
        return requested > largest_small_block || splitting == Splitting::NEVER;
    }

    void add_block(uint64_t address) {
        edges.insert(address << tag_bits | BLOCK);
    }

    void remove_block(uint64_t address) {
        edges.erase(address << tag_bits | BLOCK);
    }

    // A block starts a free range, which reaches to the next block or to its segment's end.
    size_t allocate(uint64_t address, size_t requested, Splitting splitting) {
        const size_t size = rounded(requested);
        if (!needs_edge(requested, splitting))
            return size;
        const auto next = std::next(edges.insert(address << tag_bits | BLOCK).first);
        if (next == edges.end())
            return size;
        const size_t room = (*next >> tag_bits) - address;
        if (splitting == Splitting::NEVER || room < size)
            return std::max(room, requested);
        const bool splits = splitting == Splitting::ALWAYS || (*next & tag_mask) == SMALL_END ||
                            (size < Config::max_split_size() && room - size > largest_small_block);
        return splits ? size : room;
    }

  private:
    // An edge is an address and one of these. A segment's end sorts before a block at that address.
    enum Tag : uint64_t { SMALL_END, LARGE_END, BLOCK };
    static constexpr unsigned tag_bits = 2;
    static constexpr uint64_t tag_mask = (1 << tag_bits) - 1;

    static uint64_t end_of(uint64_t address, size_t size) {
        return (address + size) << tag_bits | (size == small_segment ? SMALL_END : LARGE_END);
    }

    static size_t rounded(size_t size) {
        size_t step = block_unit;
        if (size > 2 * block_unit) {
            const size_t divisions = Config::roundup_power2_divisions(size);
            if (divisions > 1 && size > block_unit * divisions)
                step = std::bit_floor(size) / divisions;
        }
        return (size + step - 1) & ~(step - 1);
    }

    std::pmr::unsynchronized_pool_resource nodes;
    std::pmr::set<uint64_t> edges{&nodes};
};

} // namespace tallyheap::gpu_observer
