using Tallyheap
using Tallyheap: check, library
using Test

"Device memory that the garbage collector frees, as a runtime's array type has."
mutable struct DeviceVector{T}
    pointer::Ptr{Cvoid}

    function DeviceVector{T}(device::UInt64, length::Integer) where {T}
        pointer = Ref{Ptr{Cvoid}}()
        check(@ccall library.tally_default_alloc(
            device::UInt64, (length * sizeof(T))::UInt64, 0::UInt64, C_NULL::Ptr{Cvoid},
            pointer::Ref{Ptr{Cvoid}},
        )::Int32)
        return finalizer(new{T}(pointer[])) do vector
            check(@ccall library.tally_default_free(vector.pointer::Ptr{Cvoid})::Int32)
        end
    end
end

function open_sim(options)
    device = Ref{UInt64}()
    check(@ccall library.tally_sim_open(options::Cstring, device::Ref{UInt64})::Int32)
    return device[]
end

usage(stats) = (stats.num_allocs, stats.bytes_in_use)

@noinline function usage_with_a_live_vector(device)
    vector = DeviceVector{Float32}(device, 1000)
    return GC.@preserve vector usage(allocatorstats("sim"))
end

@testset "Tallyheap" begin
    device = open_sim("capacity:1GiB")

    @testset "a vector is counted until it is collected" begin
        @test usage(allocatorstats("sim")) == (0, 0)
        @test usage_with_a_live_vector(device) == (1, 4096)
        GC.gc()
        @test usage(allocatorstats("sim")) == (1, 0)
    end

    @testset "every field is in its place, and an unset one is nothing" begin
        page = 2 << 20
        @test allocatorstats("sim") ===
              AllocatorStats(1, 0, 4096, 4096, 1 << 30, 0, 0, nothing, page, page, page)
    end

    @testset "clearing keeps the pool's figures" begin
        clear_allocatorstats(Tallyheap.allocator("sim"))
        stats = allocatorstats("sim")
        @test (stats.num_allocs, stats.peak_bytes_in_use, stats.largest_alloc_size) == (0, 0, 0)
        @test stats.peak_pool_bytes == 2 << 20
    end

    @testset "the CPU is the default" begin
        @test allocatorstats().pool_bytes == 0
    end

    @testset "a failure names its cause" begin
        failure = try allocatorstats("abacus") catch error; error end
        @test failure.status == :unknown_device
        @test occursin("abacus", sprint(showerror, failure))
        @test_throws TallyheapError allocatorstats(C_NULL)
    end
end
