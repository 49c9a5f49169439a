# The stand-in for CUDA, and the library's CUDA sources compiled for the host against it.

# It has the driver's name, so that whoever opens the driver finds it too.
add_library(stand_in SHARED allocation.cpp blocks.cpp copies.cpp device_memory.cpp devices.cpp
                            emulation.cpp graphs.cpp launches.cpp streams.cpp)
set_target_properties(stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1 UNITY_BUILD ON)
target_include_directories(stand_in BEFORE PUBLIC include)
target_link_libraries(stand_in PRIVATE tensorcas_settings deps::boost_context ${CMAKE_DL_LIBS})
# Unlike a RUNPATH, an RPATH comes before a real driver in LD_LIBRARY_PATH.
target_link_options(stand_in INTERFACE LINKER:--disable-new-dtags)
set_source_files_properties(blocks.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
if(TENSORCAS_SANITIZE STREQUAL thread)
  set_source_files_properties(blocks.cpp PROPERTIES COMPILE_DEFINITIONS TENSORCAS_TSAN)
endif()

set(kernels ${TENSORCAS_CUDA_SOURCES})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
if(NOT TENSORCAS_SANITIZE)
  # A GPU faults on a misaligned access, which the host would allow.
  set(aligned -fsanitize=alignment -fsanitize-undefined-trap-on-error)
endif()
set_source_files_properties(
  ${kernels} PROPERTIES LANGUAGE CXX SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS
  # The kernels read bytes as words, which nvcc allows.
  "-Wno-unknown-pragmas;-fno-strict-aliasing;${aligned};${TENSORCAS_KERNEL_OPTIONS}")
add_library(tensorcas_emulated_gpu OBJECT ${TENSORCAS_CUDA_SOURCES})
target_include_directories(tensorcas_emulated_gpu BEFORE PRIVATE include)
target_link_libraries(tensorcas_emulated_gpu PRIVATE tensorcas_settings stand_in)
target_compile_definitions(tensorcas_emulated_gpu PRIVATE TENSORCAS_CUDA_ARCHITECTURES="emulated")
set_target_properties(tensorcas_emulated_gpu PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_library(tensorcas_emulated STATIC)
target_link_libraries(tensorcas_emulated PUBLIC tensorcas_emulated_gpu ${TENSORCAS_STORE_LAYERS} stand_in)

if(NOT TENSORCAS_TORCH)
  return()
endif()

add_library(stand_in_nvml SHARED EXCLUDE_FROM_ALL nvml.cpp)
set_target_properties(stand_in_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)

add_library(stand_in_torch SHARED EXCLUDE_FROM_ALL torch_kernels.cpp)
target_link_libraries(stand_in_torch PRIVATE tensorcas_settings tensorcas::libtorch stand_in)
target_compile_options(stand_in_torch PRIVATE -O0)
add_dependencies(stand_in_torch stand_in_nvml)
