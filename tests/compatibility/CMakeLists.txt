# The promise of compatibility: this program uses every public name, and loads a checkpoint of
# format 1. Later releases must pass it unchanged, so new names and formats get files of their own.

add_executable(test_compatibility main.cpp tensors.cpp ops.cpp gradients.cpp training.cpp)
target_link_libraries(test_compatibility PRIVATE shardgrad MPI::MPI_C)
target_compile_definitions(test_compatibility PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
shardgrad_configure(test_compatibility)
target_compile_options(test_compatibility PRIVATE -O0)

foreach(ranks 1 2)
  shardgrad_add_mpi_test(compatibility_on_${ranks} ${ranks} $<TARGET_FILE:test_compatibility>
    ${CMAKE_CURRENT_SOURCE_DIR}/format-1.safetensors
    ${CMAKE_CURRENT_BINARY_DIR}/saved-on-${ranks}.safetensors)
endforeach()
