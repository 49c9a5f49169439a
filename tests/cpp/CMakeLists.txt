include(GoogleTest)

# Tests are slow to optimise and gain nothing from it.
add_compile_options(-O0)

add_library(test_support OBJECT support/b3sum.cpp support/fixtures.cpp support/memory_backend.cpp)
target_link_libraries(test_support PUBLIC tensorcas_settings deps::gtest)
set_source_files_properties(support/fixtures.cpp PROPERTIES COMPILE_OPTIONS -O2)

# The same GPU tests run on the emulation and on real hardware.
set(gpu_tests gpu_copy_path_test.cpp gpu_hash_test.cpp gpu_store_test.cpp support/gpu.cpp)

add_executable(
  emulated_tests
  ${gpu_tests}
  async_test.cpp
  blake3_test.cpp
  codec_test.cpp
  concurrency_test.cpp
  damage_test.cpp
  delta_test.cpp
  durability_test.cpp
  emulation_test.cpp
  file_systems_test.cpp
  format_test.cpp
  gc_test.cpp
  gpu_setup_test.cpp
  hosts_test.cpp
  index_test.cpp
  layout_test.cpp
  limits_test.cpp
  object_storage_test.cpp
  parts_test.cpp
  push_test.cpp
  repair_test.cpp
  soak_test.cpp
  store_test.cpp
  support/disk.cpp
  users_test.cpp)
foreach(call fsync link mkdir rename renameat2 unlink write)
  target_link_options(emulated_tests PRIVATE LINKER:--wrap=${call})
endforeach()
target_link_libraries(emulated_tests PRIVATE tensorcas_emulated test_support)
# Parsing GoogleTest is most of what a file of tests costs.
set_target_properties(emulated_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 13)
gtest_discover_tests(emulated_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

if(TENSORCAS_STAND_IN)
  # For a rehearsal of tools/gpu-check.
  add_executable(gpu_tests ${gpu_tests})
  set_target_properties(gpu_tests PROPERTIES UNITY_BUILD ON)
  target_link_libraries(gpu_tests PRIVATE tensorcas_emulated test_support)
elseif(TENSORCAS_CUDA)
  add_executable(gpu_tests ${gpu_tests})
  set_target_properties(gpu_tests PROPERTIES UNITY_BUILD ON)
  target_link_libraries(gpu_tests PRIVATE tensorcas_static test_support)
  gtest_discover_tests(gpu_tests TEST_PREFIX hardware. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endif()

if(NOT TENSORCAS_SANITIZE)
  add_test(
    NAME Install.AnExampleBuildsAgainstTheInstalledPackageAndRuns
    COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR} -P
            ${CMAKE_CURRENT_SOURCE_DIR}/install_test.cmake)
endif()

# Other scripts build these. Here they get compile commands, for clang-tidy and editors.
add_library(built_elsewhere OBJECT EXCLUDE_FROM_ALL kernel_digests.cpp ../../examples/cpp/buffers.cpp)
target_link_libraries(built_elsewhere PRIVATE tensorcas_kernels_cpu)
set_target_properties(built_elsewhere PROPERTIES UNITY_BUILD OFF)
