# Defines tensorcas::libtorch and TENSORCAS_LIBTORCH_VERSION, if there is a libtorch in
# TENSORCAS_LIBTORCH_DIR. That defaults to the first of: the one that find_package(Torch) found,
# Python_EXECUTABLE's, one in CMAKE_PREFIX_PATH, and one in the folders given as arguments.
#
# PyTorch's own package is not used: for a CUDA build it demands a toolkit, and changes the CUDA
# flags of the whole project. The client needs no CUDA header.
function(tensorcas_find_libtorch)
  set(hints ${TORCH_INSTALL_PREFIX})
  if(Python_EXECUTABLE AND NOT TENSORCAS_LIBTORCH_DIR)
    set(locate "import importlib.util as u; print(*u.find_spec('torch').submodule_search_locations)")
    execute_process(COMMAND ${Python_EXECUTABLE} -c "${locate}" OUTPUT_VARIABLE package
                    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    list(APPEND hints ${package})
  endif()
  # torch.utils.cmake_prefix_path, which people put in CMAKE_PREFIX_PATH, ends in share/cmake.
  list(TRANSFORM CMAKE_PREFIX_PATH REPLACE "/share/cmake/?$" "" OUTPUT_VARIABLE prefixes)
  set(version_file share/cmake/Torch/TorchConfigVersion.cmake)
  find_path(TENSORCAS_LIBTORCH_DIR ${version_file} PATHS ${hints} ${prefixes} ${ARGN}
            NO_DEFAULT_PATH DOC "The folder with libtorch's include/ and lib/")
  set(root ${TENSORCAS_LIBTORCH_DIR})
  if(NOT EXISTS ${root}/${version_file})
    return()
  endif()

  file(STRINGS ${root}/${version_file} line REGEX "set\\(PACKAGE_VERSION " LIMIT_COUNT 1)
  string(REGEX MATCH "[0-9]+\\.[0-9]+" version "${line}")
  set(TENSORCAS_LIBTORCH_VERSION ${version} PARENT_SCOPE)
  if(version VERSION_LESS 2.11 OR TARGET tensorcas::libtorch)
    return()
  endif()

  add_library(tensorcas::libtorch INTERFACE IMPORTED)
  target_include_directories(tensorcas::libtorch INTERFACE ${root}/include
                                                           ${root}/include/torch/csrc/api/include)
  # Loading libtorch.so is what registers the GPU back end. In 2.11 it also exports a copy of
  # std::filesystem::remove_all that crashes, so the real one has to come first.
  target_link_libraries(
    tensorcas::libtorch
    INTERFACE "-Wl,--push-state,--no-as-needed,-lstdc++,${root}/lib/libtorch.so,--pop-state"
              ${root}/lib/libtorch_cpu.so ${root}/lib/libc10.so)
endfunction()
