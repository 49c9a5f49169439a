# The clients see the store through the public headers alone.
tensorcas_layer(clients/pickle ABOVE support)
tensorcas_layer(clients/structure ABOVE clients/pickle)
tensorcas_layer(clients/files ABOVE clients/structure USES deps::zlib)
tensorcas_layer(clients/diff ABOVE clients/files)
tensorcas_layer(clients/report ABOVE clients/diff)
tensorcas_layer(clients/cache ABOVE clients/files USES deps::hiredis deps::openssl deps::uriparser)
tensorcas_layer(clients/capture ABOVE clients/pickle)

# Those need no PyTorch, and are part of the core library.
set(clients pickle structure files diff report cache capture)
list(TRANSFORM clients PREPEND tensorcas_clients_)
set(TENSORCAS_CLIENTS ${clients} PARENT_SCOPE)
foreach(client IN LISTS clients)
  # GCC 13 takes a vector within a variant for uninitialised.
  target_compile_options(${client} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endforeach()
target_link_libraries(tensorcas_static PUBLIC ${clients})
target_link_libraries(tensorcas_core PRIVATE ${clients})

tensorcas_allow_includes(clients/torch clients/structure clients/pickle support)
if(TENSORCAS_TORCH)
  add_subdirectory(torch)
endif()
