"""
Reads tallyheap's books in XLA's terms.

The library is `libtallyheap.so.0`: a copy that the process has already loaded, or else the one on
the loader's path.
"""
module Tallyheap

export AllocatorStats, TallyheapError, allocatorstats, clear_allocatorstats

const library = "libtallyheap.so.0"
const UNSET = typemin(Int64)
const Figure = Union{Int64,Nothing}

"A call failed and changed nothing. `status` is a fixed name, such as `:unknown_device`."
struct TallyheapError <: Exception
    status::Symbol
    message::String
end

Base.showerror(io::IO, error::TallyheapError) = print(io, "tallyheap: ", error.message)

"The fields of `tsl::AllocatorStats`. One that is unset is `nothing`."
struct AllocatorStats
    num_allocs::Figure
    bytes_in_use::Figure
    peak_bytes_in_use::Figure
    largest_alloc_size::Figure
    bytes_limit::Figure
    bytes_reserved::Figure
    peak_bytes_reserved::Figure
    bytes_reservable_limit::Figure
    largest_free_block_bytes::Figure
    pool_bytes::Figure
    peak_pool_bytes::Figure
end

function check(status::Int32)
    status == 0 && return nothing
    message = unsafe_string(@ccall library.tally_last_error()::Cstring)
    name = unsafe_string(@ccall library.tally_status_name(status::Int32)::Cstring)
    throw(TallyheapError(Symbol(name), message))
end

function allocator(name::AbstractString)
    device, found = Ref{UInt64}(), Ref{Ptr{Cvoid}}()
    check(@ccall library.tally_device_find(name::Cstring, device::Ref{UInt64})::Int32)
    check(@ccall library.tally_default_allocator(device[]::UInt64, found::Ref{Ptr{Cvoid}})::Int32)
    return found[]
end
allocator(pointer::Ptr{Cvoid}) = pointer

"""
    allocatorstats(source = "cpu") -> AllocatorStats

`source` is a device's name, for its default allocator, or a `tally_allocator *`.
"""
function allocatorstats(source = "cpu")
    raw = Vector{Int64}(undef, fieldcount(AllocatorStats))
    check(@ccall library.tally_get_xla_stats(allocator(source)::Ptr{Cvoid}, raw::Ptr{Int64})::Int32)
    return AllocatorStats((value == UNSET ? nothing : value for value in raw)...)
end

"""
    clear_allocatorstats(source = "cpu")

XLA's `ClearStats`: restarts `num_allocs`, `largest_alloc_size` and `peak_bytes_in_use`.
"""
clear_allocatorstats(source = "cpu") =
    check(@ccall library.tally_clear_xla_stats(allocator(source)::Ptr{Cvoid})::Int32)

end
