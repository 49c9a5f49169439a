# The layers of the store, from the lowest up. docs/architecture.md says what each is for.
tensorcas_layer(store/backend ABOVE support)
tensorcas_layer(store/device ABOVE support)
tensorcas_layer(store/codec ABOVE store/device kernels/cpu INCLUDES kernels USES deps::zstd)
tensorcas_layer(store/format ABOVE store/codec store/backend USES deps::isal)
tensorcas_layer(store/hash ABOVE store/format)
tensorcas_layer(store/log ABOVE store/format)
tensorcas_layer(store/index ABOVE store/log USES deps::lmdb)
tensorcas_layer(store/runs ABOVE store/index)
tensorcas_layer(store/context ABOVE store/index)
tensorcas_layer(store/read ABOVE store/context store/runs store/hash)
tensorcas_layer(store/write ABOVE store/read)
tensorcas_layer(store/async ABOVE store/write)
tensorcas_layer(store/parts ABOVE store/async)
tensorcas_layer(store/maintenance ABOVE store/write)
tensorcas_layer(store/organise ABOVE store/write)
tensorcas_layer(store/follow ABOVE store/maintenance)
tensorcas_layer(store ABOVE store/parts store/follow store/organise)

# All that a program needs of the store, but for one implementation of device/gpu.h and
# codec/gpu_*.h.
get_target_property(layers tensorcas_store LAYERS_BELOW)
list(TRANSFORM layers REPLACE / _)
list(TRANSFORM layers PREPEND tensorcas_)
list(APPEND layers tensorcas_store)
set(TENSORCAS_STORE_LAYERS ${layers} PARENT_SCOPE)

tensorcas_allow_includes(store/device/cuda store/device kernels/cuda kernels/cpu support)
tensorcas_allow_includes(store/device/no_cuda store/device)
tensorcas_allow_includes(store/codec/cuda store/codec store/device store/device/cuda kernels
                         kernels/cuda support)
tensorcas_allow_includes(store/codec/no_cuda store/codec)
file(GLOB sources CONFIGURE_DEPENDS codec/cuda/*.cpp device/cuda/*.cpp ../kernels/cuda/*.cpp
     ../kernels/cuda/*.cu)
set(TENSORCAS_CUDA_SOURCES ${sources} PARENT_SCOPE)

set(gpu tensorcas_gpu)
if(TENSORCAS_STAND_IN)
  set(gpu tensorcas_emulated_gpu)
elseif(TENSORCAS_CUDA)
  add_library(tensorcas_gpu OBJECT ${sources})
  file(GLOB kernels ../kernels/cuda/*.cu)
  set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  set_target_properties(tensorcas_gpu PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # The static runtime looks for the driver on first use, so the library loads without one.
  target_link_libraries(tensorcas_gpu PUBLIC tensorcas_settings CUDA::cudart_static)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  target_compile_definitions(tensorcas_gpu PRIVATE TENSORCAS_CUDA_ARCHITECTURES="${architectures}")
else()
  add_library(tensorcas_gpu OBJECT codec/no_cuda/no_codec.cpp device/no_cuda/no_cuda.cpp)
  target_link_libraries(tensorcas_gpu PUBLIC tensorcas_settings)
endif()

set(parts ${layers} ${gpu})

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
# Each minor release may change the ABI.
set_target_properties(
  tensorcas_core PROPERTIES OUTPUT_NAME tensorcas EXPORT_NAME core VERSION ${PROJECT_VERSION}
                            SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
