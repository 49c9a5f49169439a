file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tensorcas_torch STATIC ${sources})
add_library(tensorcas::torch ALIAS tensorcas_torch)
# Most of the time to compile it goes to PyTorch's headers, which a unity build reads once.
set_target_properties(tensorcas_torch PROPERTIES EXPORT_NAME torch UNITY_BUILD ON
                                                 UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(tensorcas_torch PUBLIC tensorcas_core tensorcas::libtorch
                                      PRIVATE $<BUILD_INTERFACE:tensorcas_settings>)
# The core moves the bytes. This code runs once for each tensor.
target_compile_options(tensorcas_torch PRIVATE $<$<CONFIG:Release>:-Og>)
