cmake_minimum_required(VERSION 3.25)
project(tensorcas_examples LANGUAGES CXX)

find_package(tensorcas REQUIRED)

add_executable(buffers buffers.cpp)
target_link_libraries(buffers PRIVATE tensorcas::core)

if(tensorcas_torch_FOUND)
  add_executable(train train.cpp)
  target_link_libraries(train PRIVATE tensorcas::torch)
endif()
