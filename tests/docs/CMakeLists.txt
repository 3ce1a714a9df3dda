# Compiles every C++ block of the README and the manual. A block that includes a header stands on
# its own. Any other is a function's body, and may use what given.h declares.

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
add_custom_command(OUTPUT blocks.cpp DEPENDS ${pages} extract.awk VERBATIM
  COMMAND awk -v out=blocks.cpp -f ${CMAKE_CURRENT_SOURCE_DIR}/extract.awk ${pages})
add_library(docs_blocks OBJECT blocks.cpp)
target_include_directories(docs_blocks PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(docs_blocks PRIVATE shardgrad MPI::MPI_C)
target_compile_options(docs_blocks PRIVATE -O0 -Wno-return-type)

add_test(NAME docs_excerpts COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-excerpts ${pages}
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
