# What the manual promises to programs and to stored files. A change that breaks this program needs
# its upgrade step in CHANGELOG.md.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/models\\.cpp$")
add_executable(test_compatibility ${sources})
target_link_libraries(test_compatibility PRIVATE shardgrad MPI::MPI_C)
target_compile_definitions(test_compatibility PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
if(TARGET shardgrad::models)
  target_sources(test_compatibility PRIVATE models.cpp)
  target_link_libraries(test_compatibility PRIVATE shardgrad::models)
  target_compile_definitions(test_compatibility PRIVATE WITH_MODELS)
endif()
shardgrad_configure(test_compatibility)
target_compile_options(test_compatibility PRIVATE -O0)

foreach(ranks 1 2)
  shardgrad_add_mpi_test(compatibility_on_${ranks} ${ranks} $<TARGET_FILE:test_compatibility>
    ${CMAKE_CURRENT_SOURCE_DIR}/format-1.safetensors saved-on-${ranks}.safetensors)
endforeach()
