add_subdirectory(pickle)

# The clients that need no PyTorch are part of the core library.
add_library(
  tensorcas_clients OBJECT
  cache/artifact_files.cpp
  cache/backend_tier.cpp
  cache/base64.cpp
  cache/bundle.cpp
  cache/cache.cpp
  cache/entry_node.cpp
  cache/explain.cpp
  cache/framing.cpp
  cache/host.cpp
  cache/item.cpp
  cache/records.cpp
  cache/redis.cpp
  cache/redis_url.cpp
  cache/sketch.cpp
  cache/standalone.cpp
  cache/stock_tier.cpp
  cache/store_tier.cpp
  cache/tls.cpp
  cache/transfer.cpp
  capture/blame.cpp
  capture/decode.cpp
  capture/encode.cpp
  capture/recorder.cpp
  capture/search.cpp
  capture/show.cpp
  capture/slice.cpp
  capture/trace.cpp
  diff/diff.cpp
  diff/numbers.cpp
  files/contents.cpp
  files/export.cpp
  files/file.cpp
  files/import.cpp
  files/model_folder.cpp
  files/numpy.cpp
  files/objects.cpp
  files/output.cpp
  files/recipe.cpp
  files/replacing.cpp
  files/safetensors.cpp
  files/snapshot_builder.cpp
  files/survey.cpp
  files/torch_file.cpp
  files/torch_pickle.cpp
  files/torch_writer.cpp
  files/workshop.cpp
  files/zip.cpp
  values.cpp)
target_link_libraries(tensorcas_clients PUBLIC tensorcas_settings deps::hiredis deps::json
                                               deps::openssl deps::zlib)
set_target_properties(tensorcas_clients PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 21)
# GCC 13 takes a vector within a variant for uninitialised.
target_compile_options(tensorcas_clients PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
# The core moves the bytes, and this is quicker to build.
if(NOT TENSORCAS_SANITIZE)
  target_compile_options(tensorcas_clients PRIVATE $<$<CONFIG:Release>:-O1>)
endif()
target_link_libraries(tensorcas_static PUBLIC tensorcas_clients tensorcas_pickle)
target_link_libraries(tensorcas_core PRIVATE tensorcas_clients tensorcas_pickle)

if(TENSORCAS_TORCH)
  add_subdirectory(torch)
endif()
