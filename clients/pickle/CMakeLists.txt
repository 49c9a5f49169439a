add_library(tensorcas_pickle OBJECT EXCLUDE_FROM_ALL bounds.cpp reader.cpp writer.cpp)
target_link_libraries(tensorcas_pickle PUBLIC tensorcas_settings)
