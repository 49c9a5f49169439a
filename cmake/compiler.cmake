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
