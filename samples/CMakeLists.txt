# Programs that use the library as any other would, through its public headers.

# Builds bin/NAME from the sources, with the shared start-up code.
function(shardgrad_add_sample name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE samples_job)
  shardgrad_configure(${name})
endfunction()

add_executable(gradient_penalty gradient_penalty.cpp)
target_link_libraries(gradient_penalty PRIVATE shardgrad::shardgrad)
shardgrad_configure(gradient_penalty)

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(file IN LISTS folders)
  get_filename_component(folder ${file} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
