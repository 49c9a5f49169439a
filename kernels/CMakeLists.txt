add_library(tensorcas_cpu_kernels OBJECT cpu/blake3.cpp cpu/blake3_simd.cpp
                                         cpu/planes.cpp cpu/sparse.cpp cpu/tiers.cpp)
target_link_libraries(tensorcas_cpu_kernels PUBLIC tensorcas_support deps::highway)
# The kernels keep vectors in arrays, which needs their size at compile time.
target_compile_definitions(
  tensorcas_cpu_kernels
  PUBLIC HWY_WANT_AVX3_DL "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV|HWY_SSSE3)")
# Highway includes each file once for each target.
set_target_properties(tensorcas_cpu_kernels PROPERTIES UNITY_BUILD OFF)
target_compile_options(tensorcas_cpu_kernels PRIVATE ${TENSORCAS_KERNEL_OPTIONS})
if(TENSORCAS_SANITIZE MATCHES address)
  # Checking every vector of the unrolled rounds takes minutes to compile. Its reads stay checked.
  set_source_files_properties(
    cpu/blake3_simd.cpp PROPERTIES COMPILE_OPTIONS
                                   "-fno-sanitize=undefined;-fno-sanitize-address-use-after-scope")
endif()
set_source_files_properties(cpu/planes.cpp PROPERTIES COMPILE_OPTIONS -O3)

set(sources cuda/blake3.cu cuda/check.cpp cuda/copy.cu)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(TENSORCAS_CUDA_KERNEL_SOURCES ${sources} PARENT_SCOPE)
