# The Python module links this layer too, and runs the commands that name a URL.
tensorcas_layer(tools/cli ABOVE support USES tensorcas_static deps::cli11)
target_compile_definitions(tensorcas_tools_cli PRIVATE TENSORCAS_VERSION="${PROJECT_VERSION}")
# It only parses and prints, and CLI11 takes longer to optimise than any other part of the build.
target_compile_options(tensorcas_tools_cli PRIVATE $<$<CONFIG:Release>:-Og>)

add_executable(tensorcas_cli program/main.cpp)
tensorcas_allow_includes(tools/cli/program tools/cli)
target_link_libraries(tensorcas_cli PRIVATE tensorcas_tools_cli)
set_target_properties(tensorcas_cli PROPERTIES OUTPUT_NAME tensorcas)

if(SKBUILD)
  install(TARGETS tensorcas_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS tensorcas_cli)
endif()
