include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tensorcas)
install(TARGETS tensorcas_core EXPORT tensorcas)
install(DIRECTORY include/tensorcas TYPE INCLUDE)
install(EXPORT tensorcas NAMESPACE tensorcas:: FILE tensorcas-targets.cmake
        DESTINATION ${package_dir})

if(TENSORCAS_TORCH)
  install(TARGETS tensorcas_torch EXPORT tensorcas_torch)
  install(EXPORT tensorcas_torch NAMESPACE tensorcas:: FILE tensorcas-torch-targets.cmake
          DESTINATION ${package_dir})
  install(FILES cmake/libtorch.cmake DESTINATION ${package_dir})
endif()

configure_file(cmake/tensorcas-config.cmake.in tensorcas-config.cmake @ONLY)
write_basic_package_version_file(tensorcas-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensorcas-config.cmake
              ${PROJECT_BINARY_DIR}/tensorcas-config-version.cmake DESTINATION ${package_dir})
