# The Python module has the commands too, and runs those that name a URL.
add_library(
  tensorcas_commands OBJECT cache.cpp cache_verbs.cpp commands.cpp diff.cpp doctor_verb.cpp
                            files.cpp health.cpp host.cpp output.cpp run.cpp store_verbs.cpp
                            traces.cpp verbs.cpp deferred_stop.cpp)
target_link_libraries(tensorcas_commands PUBLIC tensorcas_static deps::cli11 deps::fmt deps::json)
target_compile_options(tensorcas_commands PRIVATE -O1)
target_compile_definitions(tensorcas_commands PRIVATE TENSORCAS_VERSION="${PROJECT_VERSION}")
set_target_properties(tensorcas_commands PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(tensorcas_cli main.cpp)
target_link_libraries(tensorcas_cli PRIVATE tensorcas_commands)
set_target_properties(tensorcas_cli PROPERTIES OUTPUT_NAME tensorcas)

if(SKBUILD)
  install(TARGETS tensorcas_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS tensorcas_cli)
endif()
