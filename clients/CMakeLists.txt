add_subdirectory(pickle)
if(TENSORCAS_TORCH)
  add_subdirectory(torch)
endif()
