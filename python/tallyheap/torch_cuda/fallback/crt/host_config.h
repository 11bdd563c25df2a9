/* See host_defines.h. The real header only checks the host compiler on behalf of nvcc. */
