add_executable(tensorcas_cli cache.cpp commands.cpp diff.cpp files.cpp health.cpp main.cpp output.cpp
                             traces.cpp)
target_link_libraries(tensorcas_cli PRIVATE tensorcas_static deps::cli11 deps::fmt deps::json)
target_compile_options(tensorcas_cli PRIVATE -O1)
target_compile_definitions(tensorcas_cli PRIVATE TENSORCAS_VERSION="${PROJECT_VERSION}")
set_target_properties(tensorcas_cli PROPERTIES OUTPUT_NAME tensorcas UNITY_BUILD ON)

if(SKBUILD)
  install(TARGETS tensorcas_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS tensorcas_cli)
endif()
