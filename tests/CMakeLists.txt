add_subdirectory(emulation)
add_subdirectory(cpp)
add_subdirectory(clients)
