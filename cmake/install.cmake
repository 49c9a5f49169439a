include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tensorcas)
install(TARGETS tensorcas_core EXPORT tensorcas)
install(DIRECTORY include/tensorcas TYPE INCLUDE)
install(EXPORT tensorcas NAMESPACE tensorcas:: FILE tensorcas-targets.cmake
        DESTINATION ${package_dir})
write_basic_package_version_file(tensorcas-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tensorcas-config.cmake ${PROJECT_BINARY_DIR}/tensorcas-config-version.cmake
        DESTINATION ${package_dir})
