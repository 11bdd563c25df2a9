# An emulator has no OpenCL device.
if(CMAKE_CROSSCOMPILING)
  return()
endif()

find_package(OpenCL REQUIRED)

tallyheap_add_test(test_opencl test_opencl.c declarations.c kernels.c)
target_compile_definitions(test_opencl PRIVATE CL_TARGET_OPENCL_VERSION=300)
target_link_libraries(test_opencl PRIVATE OpenCL::OpenCL)
