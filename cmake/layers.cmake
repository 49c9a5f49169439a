# The layers of the library. Each is one folder and one target, and may include only the public
# headers and the layers that it names here. tools/check-layers holds the sources to that.

file(WRITE ${PROJECT_BINARY_DIR}/layers.txt "")

# Records that the files directly in FOLDER may include those of the folders that follow it.
function(tensorcas_allow_includes folder)
  list(JOIN ARGN " " allowed)
  file(APPEND ${PROJECT_BINARY_DIR}/layers.txt "${folder}: ${allowed}\n")
endfunction()

# Makes the object library tensorcas_FOLDER, with '_' for each '/', from all .cpp files in FOLDER.
# ABOVE names the layers that it builds on, which must exist already, so there can be no cycle. It
# may use whatever those may. INCLUDES names folders of headers alone, and USES other people's
# libraries.
function(tensorcas_layer folder)
  cmake_parse_arguments(layer "" "" "ABOVE;INCLUDES;USES" ${ARGN})
  string(REPLACE / _ target tensorcas_${folder})
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  add_library(${target} OBJECT ${sources})
  target_link_libraries(${target} PUBLIC tensorcas_settings ${layer_USES})
  # Parsing the standard library once for all files builds in a third of the time. Names in
  # anonymous namespaces must therefore differ between the files of a layer.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

  set(below "")
  foreach(lower IN LISTS layer_ABOVE)
    string(REPLACE / _ lower_target tensorcas_${lower})
    get_target_property(further ${lower_target} LAYERS_BELOW)
    list(APPEND below ${lower} ${further})
    target_link_libraries(${target} PUBLIC ${lower_target})
  endforeach()
  list(REMOVE_DUPLICATES below)
  set_target_properties(${target} PROPERTIES LAYERS_BELOW "${below}")
  tensorcas_allow_includes(${folder} ${below} ${layer_INCLUDES})
endfunction()
