# This folder itself holds what the kernels for both kinds of device share.
tensorcas_allow_includes(kernels)
tensorcas_allow_includes(kernels/cuda kernels)
tensorcas_layer(kernels/reference INCLUDES kernels)
set_target_properties(tensorcas_kernels_reference PROPERTIES EXCLUDE_FROM_ALL ON) # For the tests.
tensorcas_layer(kernels/cpu ABOVE support INCLUDES kernels USES deps::highway)
# The kernels keep vectors in arrays, which needs their size at compile time.
set(disabled "HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV|HWY_SSSE3")
if(TENSORCAS_SANITIZE STREQUAL thread OR TENSORCAS_FEW_TARGETS)
  # Each target takes as long to compile, and neither threads nor linters can tell them apart.
  string(APPEND disabled "|HWY_SSE4|HWY_AVX3")
endif()
target_compile_definitions(tensorcas_kernels_cpu PUBLIC HWY_WANT_AVX3_DL
                                                        "HWY_DISABLED_TARGETS=(${disabled})")
# Highway includes each file once for each target.
set_target_properties(tensorcas_kernels_cpu PROPERTIES UNITY_BUILD OFF)
target_compile_options(tensorcas_kernels_cpu PRIVATE ${TENSORCAS_KERNEL_OPTIONS})
if(TENSORCAS_SANITIZE MATCHES address)
  # Checking every vector of the unrolled rounds takes minutes to compile. Its reads stay checked.
  set_source_files_properties(
    cpu/blake3_simd.cpp PROPERTIES COMPILE_OPTIONS
                                   "-fno-sanitize=undefined;-fno-sanitize-address-use-after-scope")
endif()
set_source_files_properties(cpu/changes.cpp cpu/planes.cpp PROPERTIES COMPILE_OPTIONS -O3)
