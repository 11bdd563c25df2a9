// The size of each block that PyTorch's caching allocator hands out. Its hook tells only the size
// that was requested, so this follows its rules for rounding and splitting.
#pragma once

#include <c10/core/AllocatorConfig.h>

#include <array>
#include <bit>
#include <unordered_map>

namespace tallyheap::gpu_observer {

using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;

constexpr size_t block_unit = 512, largest_small_block = size_t{1} << 20;
constexpr size_t small_segment = size_t{2} << 20;

// How the pool of a block splits a free range that is larger than the request.
enum class Splitting { ALWAYS, IF_WORTHWHILE, NEVER };

// A small block is always split off. A large one starts a free range, and takes all of it if the
// next large block, or its segment's end, is near. At most one of each lies within any MiB, so a
// table with a cell for each MiB finds them in constant time.
class BlockSizes {
  public:
    // What the allocator adds to each request before all else.
    size_t padding = 0;

    void add_segment(uint64_t address, size_t size) {
        Cell &cell = cell_of(address + size);
        cell.end = offset_of(address + size);
        cell.ends_small_segment = size == small_segment;
    }

    void remove_segment(uint64_t address, size_t size) {
        cell_of(address + size).end = no_edge;
    }

    void add_block(uint64_t address, size_t requested) {
        if (requested + padding > largest_small_block)
            cell_of(address).block = offset_of(address);
    }

    void remove_block(uint64_t address, size_t requested) {
        if (requested + padding > largest_small_block)
            cell_of(address).block = no_edge;
    }

    size_t allocate(uint64_t address, size_t requested, Splitting splitting) {
        add_block(address, requested);
        const size_t size = rounded(requested + padding);
        if (splitting != Splitting::NEVER &&
            (splitting == Splitting::ALWAYS || size <= largest_small_block))
            return size;
        const bool takes_any_rest =
            splitting == Splitting::NEVER || size >= Config::max_split_size();
        const uint64_t last =
            address + size + (takes_any_rest ? longest_rest : largest_small_block);
        const uint64_t edge = first_edge(address + requested, last, splitting == Splitting::NEVER);
        return edge != 0 ? edge - address : size;
    }

  private:
    static constexpr unsigned cell_bits = 20, table_bits = 32;
    static constexpr uint32_t no_edge = UINT32_MAX;
    static constexpr uint64_t longest_rest = uint64_t{1} << 38;

    struct Cell {
        uint32_t block = no_edge, end = no_edge;
        bool ends_small_segment = false;
    };
    using Table = std::array<Cell, size_t{1} << (table_bits - cell_bits)>;

    static uint32_t offset_of(uint64_t address) {
        return address & ((1U << cell_bits) - 1);
    }

    Cell &cell_of(uint64_t address) {
        if (C10_UNLIKELY(address >> table_bits != latest_key)) {
            latest_key = address >> table_bits;
            latest = &tables[latest_key];
        }
        return (*latest)[(address >> cell_bits) % latest->size()];
    }

    // 0 if there is none. Restoring a graph's pool can put a large block in a small segment.
    uint64_t first_edge(uint64_t first, uint64_t last, bool counts_small_segments) {
        for (uint64_t base = first - offset_of(first); base <= last; base += 1U << cell_bits) {
            const Cell &cell = cell_of(base);
            const auto within = [&](uint32_t offset) {
                return base + offset >= first && base + offset <= last ? offset : no_edge;
            };
            const uint32_t block = within(cell.block), end = within(cell.end);
            if (end != no_edge && end <= block)
                return cell.ends_small_segment && !counts_small_segments ? 0 : base + end;
            if (block != no_edge)
                return base + block;
        }
        return 0;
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

    std::unordered_map<uint64_t, Table> tables;
    uint64_t latest_key = UINT64_MAX;
    Table *latest = nullptr;
};

} // namespace tallyheap::gpu_observer
