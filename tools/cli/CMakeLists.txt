add_executable(tensorcas_cli commands.cpp main.cpp output.cpp)
target_link_libraries(tensorcas_cli PRIVATE tensorcas_static deps::cli11 deps::fmt deps::json)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O1
                            COMPILE_DEFINITIONS TENSORCAS_VERSION="${PROJECT_VERSION}")
set_target_properties(tensorcas_cli PROPERTIES OUTPUT_NAME tensorcas)

if(SKBUILD)
  install(TARGETS tensorcas_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS tensorcas_cli)
endif()
