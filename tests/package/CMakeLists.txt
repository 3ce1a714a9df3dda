# The library as a guest in another program. scripts/dev/check-package builds consumer/ on its own.

add_executable(test_guest guest_test.cpp interop_test.cpp)
target_link_libraries(test_guest PRIVATE shardgrad_test_support ${CMAKE_DL_LIBS})
target_include_directories(test_guest SYSTEM PRIVATE ${SHARDGRAD_DLPACK_INCLUDE})
shardgrad_configure(test_guest)
add_test(NAME guest COMMAND test_guest)

# Built here too, so that the linter sees them.
foreach(program threads neighbour)
  add_executable(test_${program} consumer/${program}.cpp)
  target_link_libraries(test_${program} PRIVATE shardgrad Threads::Threads)
  target_compile_options(test_${program} PRIVATE -O0)
  shardgrad_configure(test_${program})
  add_test(NAME ${program} COMMAND test_${program})
endforeach()
target_include_directories(test_neighbour SYSTEM PRIVATE ${SHARDGRAD_EIGEN_INCLUDE})

if(TARGET embed_host)
  foreach(ranks 1 4)
    shardgrad_add_mpi_test(embed_host_on_${ranks} ${ranks} $<TARGET_FILE:embed_host> --device cpu)
  endforeach()
endif()
