# The library as a guest in another program. scripts/check-package builds consumer/ on its own.

add_executable(test_guest guest_test.cpp interop_test.cpp)
target_link_libraries(test_guest PRIVATE shardgrad_test_support ${CMAKE_DL_LIBS})
target_include_directories(test_guest SYSTEM PRIVATE ${SHARDGRAD_DLPACK_INCLUDE})
shardgrad_configure(test_guest)
add_test(NAME guest COMMAND test_guest)

# Built here too, so that the linter sees it.
add_executable(test_threads consumer/threads.cpp)
target_link_libraries(test_threads PRIVATE shardgrad Threads::Threads)
shardgrad_configure(test_threads)
add_test(NAME threads COMMAND test_threads)

if(TARGET embed_host)
  foreach(ranks 1 4)
    shardgrad_add_mpi_test(embed_host_on_${ranks} ${ranks} $<TARGET_FILE:embed_host> --device cpu)
  endforeach()
endif()
