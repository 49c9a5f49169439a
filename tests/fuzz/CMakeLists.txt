add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL targets.cpp)
target_link_libraries(fuzz_targets PUBLIC tensorcas_settings)
target_compile_options(fuzz_targets PRIVATE -O0)

# Only the preset "fuzz" can link it.
add_executable(fuzzer EXCLUDE_FROM_ALL libfuzzer.cpp ../cpp/support/memory_backend.cpp)
target_link_libraries(fuzzer PRIVATE fuzz_targets tensorcas_static tensorcas_kernels_reference)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
