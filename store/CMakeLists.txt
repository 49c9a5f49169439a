add_library(
  tensorcas_store OBJECT
  advice.cpp
  async/available_memory.cpp
  async/background.cpp
  async/budget.cpp
  async/capture.cpp
  async/save_queue.cpp
  async/stager.cpp
  backends/block_cache.cpp
  backends/distance.cpp
  backends/folders.cpp
  backends/local_backend.cpp
  backends/object_backend.cpp
  backends/retrier.cpp
  catalog.cpp
  check/checker.cpp
  check/inspection.cpp
  check/lost_records.cpp
  check/repair.cpp
  check/salvage.cpp
  chunk_map.cpp
  codec/codec.cpp
  codec/plane_coder.cpp
  codec/sample.cpp
  codec/tiered_code.cpp
  codec/zstd.cpp
  copy_path.cpp
  format/config.cpp
  format/log.cpp
  format/marker.cpp
  format/meta.cpp
  format/node_format.cpp
  format/node_kinds.cpp
  format/pack.cpp
  format/reserve.cpp
  gc/exclusive.cpp
  gc/families.cpp
  gc/gc.cpp
  gc/leftovers.cpp
  gc/repacking.cpp
  gc/selection.cpp
  gc/sweeper.cpp
  geometry/layouts.cpp
  hash.cpp
  index/errors.cpp
  index/index.cpp
  index/index_file.cpp
  index/index_home.cpp
  index/names.cpp
  index/table.cpp
  ledger.cpp
  load/delivery.cpp
  load/load.cpp
  load/object_reader.cpp
  load/pack_reader.cpp
  load/read_plan.cpp
  load/reader.cpp
  load/snapshot.cpp
  parts/join.cpp
  parts/part.cpp
  parts/receipt.cpp
  push.cpp
  repository.cpp
  runs/history.cpp
  runs/place.cpp
  runs/prune.cpp
  runs/spelling.cpp
  save/chunk_writer.cpp
  save/draft.cpp
  save/object_encoder.cpp
  save/object_writer.cpp
  save/pack_writer.cpp
  save/parent.cpp
  save/reliance.cpp
  save/save.cpp
  save/snapshot_writer.cpp
  save/transaction.cpp
  soundness.cpp
  store.cpp)
# Parsing the standard library once for several files builds in a third of the time. Names in
# anonymous namespaces must therefore differ between files.
set_target_properties(tensorcas_store PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 19)
target_link_libraries(tensorcas_store PUBLIC tensorcas_cpu_kernels deps::fmt deps::json deps::lmdb
                                             deps::xxhash deps::zstd)

set(sources cuda/context.cpp cuda/download.cpp cuda/pinned.cpp cuda/probe.cpp cuda/queue.cpp
            cuda/side_stream.cpp cuda/upload.cpp)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(APPEND sources ${TENSORCAS_CUDA_KERNEL_SOURCES})
set(TENSORCAS_CUDA_SOURCES ${sources} PARENT_SCOPE)

set(gpu tensorcas_gpu)
if(TENSORCAS_STAND_IN)
  set(gpu tensorcas_emulated_gpu)
elseif(TENSORCAS_CUDA)
  add_library(tensorcas_gpu OBJECT ${sources})
  # The static runtime looks for the driver on first use, so the library loads without one.
  target_link_libraries(tensorcas_gpu PUBLIC tensorcas_settings CUDA::cudart_static)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  target_compile_definitions(tensorcas_gpu PRIVATE TENSORCAS_CUDA_ARCHITECTURES="${architectures}")
else()
  add_library(tensorcas_gpu OBJECT no_cuda.cpp)
  target_link_libraries(tensorcas_gpu PUBLIC tensorcas_settings)
endif()

set(parts tensorcas_support tensorcas_cpu_kernels tensorcas_store ${gpu})

# For the project's own programs, which then need no library path.
add_library(tensorcas_static STATIC)
target_link_libraries(tensorcas_static PUBLIC ${parts})

add_library(tensorcas_core SHARED)
add_library(tensorcas::core ALIAS tensorcas_core)
target_link_libraries(tensorcas_core PRIVATE ${parts})
target_compile_features(tensorcas_core PUBLIC cxx_std_20)
target_include_directories(
  tensorcas_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_options(tensorcas_core PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(tensorcas_core PROPERTIES OUTPUT_NAME tensorcas EXPORT_NAME core
                                                VERSION ${PROJECT_VERSION} SOVERSION 0)
