include(GoogleTest)

# Tests are slow to optimise and gain nothing from it.
add_compile_options(-O0)

add_library(test_support OBJECT support/b3sum.cpp support/fixtures.cpp support/memory_backend.cpp)
target_link_libraries(test_support PUBLIC tensorcas_settings deps::gtest)
set_source_files_properties(support/fixtures.cpp PROPERTIES COMPILE_OPTIONS -O2)

# The same GPU tests run on the emulation and on real hardware.
set(gpu_tests gpu_codec_test.cpp gpu_copy_path_test.cpp gpu_follow_test.cpp gpu_hash_test.cpp
              gpu_store_test.cpp support/gpu.cpp)

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
if(TENSORCAS_SANITIZE STREQUAL thread)
  # The others start no thread that these do not.
  list(FILTER tests INCLUDE REGEX
       "/(async|concurrency|durability|emulation|gc|gpu_[a-z_]+|hosts|manifest|object_storage|parts|push|read_ahead|soak|store)_test")
endif()
add_executable(emulated_tests ${tests} support/disk.cpp support/gpu.cpp)
target_compile_definitions(emulated_tests PRIVATE TENSORCAS_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
foreach(call fsync link mkdir rename renameat2 unlink write)
  target_link_options(emulated_tests PRIVATE LINKER:--wrap=${call})
endforeach()
target_link_libraries(emulated_tests PRIVATE tensorcas_emulated test_support
                                             tensorcas_kernels_reference)
# Parsing GoogleTest is most of what a file of tests costs.
set_target_properties(emulated_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 13)
gtest_discover_tests(emulated_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

if(TENSORCAS_STAND_IN)
  # For a rehearsal of tools/gpu-check.
  add_executable(gpu_tests ${gpu_tests})
  set_target_properties(gpu_tests PROPERTIES UNITY_BUILD ON)
  target_link_libraries(gpu_tests PRIVATE tensorcas_emulated test_support tensorcas_kernels_reference)
elseif(TENSORCAS_CUDA)
  add_executable(gpu_tests ${gpu_tests})
  set_target_properties(gpu_tests PROPERTIES UNITY_BUILD ON)
  target_link_libraries(gpu_tests PRIVATE tensorcas_static test_support tensorcas_kernels_reference)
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
