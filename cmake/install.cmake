# A relocatable package for find_package(shardgrad).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

include(${CMAKE_CURRENT_LIST_DIR}/public_headers.cmake)
foreach(header IN LISTS SHARDGRAD_PUBLIC_HEADERS)
  get_filename_component(folder ${header} DIRECTORY)
  string(REPLACE include/shardgrad "" folder ${folder})
  install(FILES ${PROJECT_SOURCE_DIR}/${header}
          DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shardgrad/${folder})
endforeach()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/shardgrad)
get_target_property(SHARDGRAD_LIBRARY_TYPE shardgrad TYPE)
install(TARGETS shardgrad EXPORT shardgrad INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT shardgrad NAMESPACE shardgrad:: FILE shardgradTargets.cmake
        DESTINATION ${package_folder})
if(TARGET shardgrad_models)
  install(TARGETS shardgrad_models EXPORT shardgrad_models)
  install(EXPORT shardgrad_models NAMESPACE shardgrad:: FILE shardgradModelsTargets.cmake
          DESTINATION ${package_folder})
  install(FILES ${CMAKE_CURRENT_LIST_DIR}/shardgradTextLibraries.cmake DESTINATION ${package_folder})
endif()
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/shardgradConfig.cmake.in
  ${PROJECT_BINARY_DIR}/shardgradConfig.cmake INSTALL_DESTINATION ${package_folder})
# A later release takes every program that an earlier one did.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/shardgradConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/shardgradConfig.cmake
              ${PROJECT_BINARY_DIR}/shardgradConfigVersion.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/shardgrad)
