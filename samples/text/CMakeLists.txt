# Reading text files and label files.

find_path(SHARDGRAD_CSV_INCLUDE csv.h REQUIRED)
find_library(SHARDGRAD_CSV_LIBRARY csv REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(samples_text STATIC ${sources})
shardgrad_configure(samples_text)
target_include_directories(samples_text PUBLIC ${PROJECT_SOURCE_DIR}/samples)
target_include_directories(samples_text SYSTEM PRIVATE ${SHARDGRAD_CSV_INCLUDE})
target_link_libraries(samples_text
  PUBLIC shardgrad::models fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE ${SHARDGRAD_CSV_LIBRARY} shardgrad::utf8proc)
