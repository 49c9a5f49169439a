include(${CMAKE_CURRENT_LIST_DIR}/tensorcas-targets.cmake)
