cmake_minimum_required(VERSION 3.25)

# The version is set in pyproject.toml alone.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" release "${version_line}")
project(tensorcas VERSION ${release} LANGUAGES NONE)

include(CheckLanguage)
include(cmake/compiler.cmake)
include(cmake/layers.cmake)
include(cmake/libtorch.cmake)

check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(have_nvcc ON)
else()
  set(have_nvcc OFF)
endif()

tensorcas_find_libtorch()
if(TARGET tensorcas::libtorch AND NOT SKBUILD)
  set(have_libtorch ON)
else()
  set(have_libtorch OFF)
endif()

option(TENSORCAS_CUDA "Build the CUDA path" ${have_nvcc})
option(TENSORCAS_TORCH "Build tensorcas::torch, the libtorch client" ${have_libtorch})
option(TENSORCAS_TESTS "Build the C++ tests and benchmarks" OFF)
option(TENSORCAS_STAND_IN "For tests: build everything against the stand-in for CUDA" OFF)
option(TENSORCAS_PYTHON "Build the Python module" OFF)
option(TENSORCAS_WERROR "Treat warnings as errors" OFF)
set(TENSORCAS_SANITIZE "" CACHE STRING "The value of -fsanitize=, such as address,undefined")

include(cmake/dependencies.cmake)
include(GNUInstallDirs)
message(STATUS "tensorcas: CUDA ${TENSORCAS_CUDA}, libtorch ${TENSORCAS_TORCH}")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# What is installed still finds the libraries that came from CMAKE_PREFIX_PATH.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

if(TENSORCAS_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    tensorcas_default_cuda_architectures()
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  enable_language(CUDA)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # CMake learns this in 3.25.2.
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  find_package(CUDAToolkit 12 REQUIRED)
  file(APPEND ${PROJECT_BINARY_DIR}/dependencies.txt "cuda ${CUDA_cudart_static_LIBRARY}\n")
endif()

if(TENSORCAS_SANITIZE)
  set(sanitize -fsanitize=${TENSORCAS_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitize}>")
  add_link_options(${sanitize})
  # The presets do not optimise, since building takes longer than the tests. The kernels must be.
  set(TENSORCAS_KERNEL_OPTIONS -O1)
endif()

# What all of the project's own code is compiled with.
add_library(tensorcas_settings INTERFACE)
target_include_directories(tensorcas_settings INTERFACE ${PROJECT_SOURCE_DIR}/include
                                                        ${PROJECT_SOURCE_DIR})
target_compile_options(
  tensorcas_settings
  INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fno-semantic-interposition>"
            # GCC 12 reports an impossible overlap inside std::string.
            "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>"
            "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${TENSORCAS_WERROR}>>:-Werror>"
            "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all>")

add_subdirectory(support)
add_subdirectory(kernels)
add_subdirectory(store)
add_subdirectory(clients)
add_subdirectory(tools/cli)
tensorcas_allow_includes(python/bindings tools/cli clients/files clients/structure clients/pickle support)
if(TENSORCAS_PYTHON)
  add_subdirectory(python/bindings)
endif()
if(TENSORCAS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(NOT SKBUILD AND NOT TENSORCAS_STAND_IN)
  include(cmake/install.cmake)
endif()
