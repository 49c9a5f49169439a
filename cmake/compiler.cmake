# The compilers.

# Enables C++ if there is a compiler. If not, dependencies.cmake names it with all else that is
# missing, where project() would have stopped at once.
set(compilers c++ g++ clang++)
if(NOT "$ENV{CXX}" STREQUAL "")
  # pip's build sets CXX to the compiler that built Python, whether or not it is installed.
  separate_arguments(compilers UNIX_COMMAND "$ENV{CXX}")
  list(GET compilers 0 compilers)
endif()
find_program(any_compiler NAMES ${compilers} NO_CACHE)
if(CMAKE_CXX_COMPILER OR any_compiler)
  enable_language(CXX)
endif()

# Machine code for each generation from Turing to Blackwell that nvcc knows, and PTX of the last for
# later ones. Code for x.0 runs on every x.y.
function(tensorcas_default_cuda_architectures)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
  foreach(generation 75 80 90 100 110 120)
    if(known MATCHES "sm_${generation}\n")
      list(APPEND architectures ${generation}-real)
      set(last ${generation})
    endif()
  endforeach()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} ${last}-virtual PARENT_SCOPE)
endfunction()
