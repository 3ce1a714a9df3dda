# A relocatable package for find_package(shardgrad).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The public headers are those that these two reach.
install(FILES ${PROJECT_SOURCE_DIR}/include/shardgrad/shardgrad.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shardgrad)
set(waiting include/shardgrad/shardgrad.h sharding/from_mpi.h)
set(seen)
while(waiting)
  list(POP_FRONT waiting header)
  if(header IN_LIST seen)
    continue()
  endif()
  list(APPEND seen ${header})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${header})
  file(STRINGS ${PROJECT_SOURCE_DIR}/${header} includes REGEX "^#include \"shardgrad/")
  list(TRANSFORM includes REPLACE "^#include \"shardgrad/(.*)\"" "\\1")
  list(APPEND waiting ${includes})
  get_filename_component(folder ${header} DIRECTORY)
  if(NOT folder MATCHES "^include")
    install(FILES ${PROJECT_SOURCE_DIR}/${header}
            DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shardgrad/${folder})
  endif()
endwhile()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/shardgrad)
get_target_property(SHARDGRAD_LIBRARY_TYPE shardgrad TYPE)
install(TARGETS shardgrad EXPORT shardgrad INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT shardgrad NAMESPACE shardgrad:: FILE shardgradTargets.cmake
        DESTINATION ${package_folder})
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/shardgradConfig.cmake.in
  ${PROJECT_BINARY_DIR}/shardgradConfig.cmake INSTALL_DESTINATION ${package_folder})
# A later release takes every program that an earlier one did.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/shardgradConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/shardgradConfig.cmake
              ${PROJECT_BINARY_DIR}/shardgradConfigVersion.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/shardgrad)
