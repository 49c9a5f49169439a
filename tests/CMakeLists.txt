add_subdirectory(emulation)
add_subdirectory(cpp)
