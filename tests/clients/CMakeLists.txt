add_compile_options(-O0)

add_library(pickle_tests OBJECT pickle_test.cpp)
target_link_libraries(pickle_tests PRIVATE tensorcas_settings deps::gtest)
target_link_libraries(emulated_tests PRIVATE pickle_tests tensorcas_pickle)

if(NOT TENSORCAS_TORCH)
  return()
endif()

add_library(torch_trainer OBJECT trainer.cpp)
target_link_libraries(torch_trainer PUBLIC tensorcas::torch tensorcas_settings)

# Loading libtorch takes longer than the tests do, so one process runs them all. The Cuda suite
# needs a GPU.
add_executable(torch_tests torch_test.cpp)
target_link_libraries(torch_tests PRIVATE torch_trainer test_support)
add_test(NAME Libtorch.OnTheCpu COMMAND torch_tests --gtest_filter=-Cuda.*)
add_test(NAME hardware.Libtorch.OnAGpu COMMAND torch_tests --gtest_filter=Cuda.*)
set_tests_properties(hardware.Libtorch.OnAGpu PROPERTIES SKIP_REGULAR_EXPRESSION "there is no GPU")

# The C++ side of tests/python/test_libtorch.py.
add_executable(torch_peer torch_peer.cpp)
target_link_libraries(torch_peer PRIVATE torch_trainer)

# Gives clang-tidy the example's flags. The install test is what builds it.
add_library(train_example OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp/train.cpp)
target_link_libraries(train_example PRIVATE tensorcas::torch tensorcas_settings)
