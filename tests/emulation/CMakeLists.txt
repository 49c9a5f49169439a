# tensorcas_emulated: the whole library, with its real CUDA sources compiled for the host.

find_package(CUDAToolkit QUIET)
find_path(THRUST_INCLUDE_DIR thrust/version.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl)
if(NOT THRUST_INCLUDE_DIR)
  message(FATAL_ERROR "Thrust was not found. Install the CUDA Toolkit, or libthrust-dev")
endif()

set(kernels ${TENSORCAS_CUDA_SOURCES})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
set_source_files_properties(
  ${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  # The kernels read bytes as words, which nvcc allows. Thrust binds references to null.
  "-Wno-unknown-pragmas;-fno-strict-aliasing;-fno-sanitize=null;${TENSORCAS_KERNEL_OPTIONS}")
set_source_files_properties(blocks.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
if(TENSORCAS_SANITIZE STREQUAL thread)
  set_source_files_properties(blocks.cpp PROPERTIES COMPILE_DEFINITIONS TENSORCAS_TSAN)
endif()

add_library(tensorcas_emulated STATIC ${TENSORCAS_CUDA_SOURCES} blocks.cpp device_memory.cpp
                                      runtime.cpp)
target_include_directories(tensorcas_emulated BEFORE PUBLIC include)
target_include_directories(tensorcas_emulated SYSTEM PRIVATE ${THRUST_INCLUDE_DIR})
target_compile_definitions(tensorcas_emulated
                           PRIVATE THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)
target_link_libraries(tensorcas_emulated PUBLIC tensorcas_store tensorcas_cpu_kernels
                                                deps::boost_context)
