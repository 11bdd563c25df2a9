#version 450
#extension GL_EXT_buffer_reference : require

// The blocks come as plain addresses, so there are no descriptors.
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Words { uint at[]; };

// As kernel_arguments in kernel.h.
layout(push_constant) uniform Arguments {
    Words target, source;
    uint count, scale, slope, base;
};

layout(local_size_x = 128) in;

void main() {
    const uint stride = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
    for (uint i = gl_GlobalInvocationID.x; i < count; i += stride)
        target.at[i] = scale * source.at[i] + slope * i + base;
}
