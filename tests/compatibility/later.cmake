# Names that came after the first release, as a program for each file. A new file needs no entry.

file(GLOB files CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
foreach(file IN LISTS files)
  get_filename_component(names ${file} NAME_WE)
  if(names MATCHES "^(main|tensors|ops|gradients|training|later_main)$" OR
     (names STREQUAL "models" AND NOT TARGET shardgrad::models))
    continue()
  endif()
  add_executable(test_compatibility_${names} ${CMAKE_CURRENT_LIST_DIR}/later_main.cpp ${file})
  target_link_libraries(test_compatibility_${names} PRIVATE
    shardgrad $<$<STREQUAL:${names},models>:shardgrad::models>)
  shardgrad_configure(test_compatibility_${names})
  target_compile_options(test_compatibility_${names} PRIVATE -O0)
  shardgrad_add_mpi_test(compatibility_${names} 1 $<TARGET_FILE:test_compatibility_${names}>)
  # They make and remove files by short names, such as `models`, which other tests' folders have.
  set_tests_properties(compatibility_${names} PROPERTIES
    WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/compatibility)
endforeach()
