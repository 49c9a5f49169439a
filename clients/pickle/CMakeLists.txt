add_library(tensorcas_pickle OBJECT EXCLUDE_FROM_ALL access.cpp bounds.cpp dump.cpp emitter.cpp
                                                     nesting.cpp reader.cpp writer.cpp)
target_link_libraries(tensorcas_pickle PUBLIC tensorcas_settings)
set_target_properties(tensorcas_pickle PROPERTIES UNITY_BUILD ON)
