add_compile_options(-O0)

# Fingerprints are stored by a thread, so their test also runs under TSan.
add_library(fingerprint_tests OBJECT fingerprint_test.cpp)
target_link_libraries(fingerprint_tests PRIVATE tensorcas_settings deps::gtest stand_in)
target_link_libraries(emulated_tests PRIVATE fingerprint_tests tensorcas_clients_capture
                                             tensorcas_clients_pickle)

# The other clients have no threads of their own.
if(NOT TENSORCAS_SANITIZE STREQUAL thread)
  add_library(client_tests OBJECT cache_test.cpp faults_test.cpp files_test.cpp pickle_test.cpp
                                  ../fuzz/replay_test.cpp)
  target_compile_definitions(client_tests
                             PRIVATE TENSORCAS_FUZZ_INPUTS="${PROJECT_SOURCE_DIR}/tests/fuzz/inputs")
  set_target_properties(client_tests PROPERTIES UNITY_BUILD ON)
  target_link_libraries(client_tests PRIVATE tensorcas_settings deps::gtest)
  target_link_libraries(emulated_tests PRIVATE client_tests fuzz_targets ${TENSORCAS_CLIENTS})
endif()

if(NOT TENSORCAS_TORCH)
  return()
endif()

# The C++ of the manual, for manual_test.cpp.
foreach(page capture libtorch)
  set(path ${PROJECT_SOURCE_DIR}/docs/${page}.md)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  string(REGEX MATCH "```cpp([^`]*)```" block "${text}")
  file(CONFIGURE OUTPUT manual/${page}.inc CONTENT "${CMAKE_MATCH_1}" @ONLY)
endforeach()

# PyTorch's headers cost more than the tests' code, and loading it more than running them. So they
# are one translation unit, and run in one process. The Cuda suite needs a GPU.
add_executable(torch_tests capture_test.cpp manual_test.cpp torch_main.cpp torch_test.cpp
                           trainer.cpp)
target_include_directories(torch_tests SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(torch_tests PRIVATE tensorcas::torch test_support)
if(TENSORCAS_STAND_IN)
  target_link_libraries(torch_tests PRIVATE -Wl,--no-as-needed stand_in_torch)
endif()
set_target_properties(torch_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_test(NAME Libtorch.OnTheCpu COMMAND torch_tests --gtest_filter=-Cuda.*)
# OpenMP's threads spin, which is slow while other tests have the cores.
set_tests_properties(Libtorch.OnTheCpu PROPERTIES ENVIRONMENT OMP_NUM_THREADS=1)
add_test(NAME hardware.Libtorch.OnAGpu COMMAND torch_tests --gtest_filter=Cuda.*)
set_tests_properties(hardware.Libtorch.OnAGpu PROPERTIES SKIP_REGULAR_EXPRESSION "there is no GPU")

# Gives clang-tidy the example's flags. The install test is what builds it.
add_library(train_example OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp/train.cpp)
target_link_libraries(train_example PRIVATE tensorcas::torch tensorcas_settings)
