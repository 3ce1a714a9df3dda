# Checks every C++ block of the README and the manual. A block that includes a header is a whole
# program, and is run. Any other is a function's body, may use what given.h declares, and is compiled.

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md
     ${PROJECT_SOURCE_DIR}/docs/dev/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} extract.awk)
execute_process(COMMAND awk -f ${CMAKE_CURRENT_SOURCE_DIR}/extract.awk ${pages}
  WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} OUTPUT_VARIABLE programs COMMAND_ERROR_IS_FATAL ANY)

add_library(docs_fragments OBJECT ${CMAKE_CURRENT_BINARY_DIR}/fragments.cpp)
target_include_directories(docs_fragments PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(docs_fragments PRIVATE shardgrad MPI::MPI_C)
target_compile_options(docs_fragments PRIVATE -O0 -Wno-return-type)

foreach(program IN LISTS programs)
  # One that uses a language model is given the folder of a tiny one.
  file(STRINGS ${CMAKE_CURRENT_BINARY_DIR}/${program}.cpp uses_models REGEX "shardgrad/models.h")
  if(uses_models AND NOT TARGET shardgrad_models)
    continue()
  endif()
  add_executable(${program} ${CMAKE_CURRENT_BINARY_DIR}/${program}.cpp)
  target_link_libraries(${program} PRIVATE shardgrad MPI::MPI_C)
  target_compile_definitions(${program} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_compile_options(${program} PRIVATE -O0)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  set(folder)
  if(uses_models)
    target_link_libraries(${program} PRIVATE shardgrad::models)
    set(folder ${PROJECT_SOURCE_DIR}/tests/samples/fixtures/gpt2)
  endif()
  shardgrad_add_mpi_test(${program} 2 $<TARGET_FILE:${program}> ${folder})
  set_tests_properties(${program} PROPERTIES FIXTURES_REQUIRED no_saved_runs)
endforeach()
# A program that resumes would otherwise find its last run finished.
add_test(NAME docs_clean COMMAND sh -c "rm -f *.safetensors")
set_tests_properties(docs_clean PROPERTIES FIXTURES_SETUP no_saved_runs)

add_test(NAME docs_excerpts COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-excerpts ${pages}
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
