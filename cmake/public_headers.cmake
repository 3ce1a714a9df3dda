# The one place that says what is public: the headers that lie directly in these folders. They are
# installed, documented in the reference, and kept for good. A header in any other folder is private.
#
# `cmake -P` on this file prints them.

get_filename_component(root ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)
set(patterns include/shardgrad runtime kernels autograd autograd/ops sharding nn nn/models
             nn/tokenizers)
list(TRANSFORM patterns REPLACE ".+" "${root}/\\0/*.h")
if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB SHARDGRAD_PUBLIC_HEADERS RELATIVE ${root} ${patterns})
  execute_process(COMMAND ${CMAKE_COMMAND} -E echo ${SHARDGRAD_PUBLIC_HEADERS})
else()
  file(GLOB SHARDGRAD_PUBLIC_HEADERS CONFIGURE_DEPENDS RELATIVE ${root} ${patterns})
endif()
