# Reading text and label files, and the tokenizers.

find_path(SHARDGRAD_PCRE2_INCLUDE pcre2.h REQUIRED)
find_library(SHARDGRAD_PCRE2_LIBRARY pcre2-8 REQUIRED)
find_path(SHARDGRAD_UTF8PROC_INCLUDE utf8proc.h REQUIRED)
find_library(SHARDGRAD_UTF8PROC_LIBRARY utf8proc REQUIRED)
find_path(SHARDGRAD_CSV_INCLUDE csv.h REQUIRED)
find_library(SHARDGRAD_CSV_LIBRARY csv REQUIRED)
find_package(Iconv REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(samples_text STATIC ${sources})
shardgrad_configure(samples_text)
target_include_directories(samples_text PUBLIC ${PROJECT_SOURCE_DIR}/samples)
target_include_directories(samples_text SYSTEM PRIVATE
  ${SHARDGRAD_PCRE2_INCLUDE} ${SHARDGRAD_UTF8PROC_INCLUDE} ${SHARDGRAD_CSV_INCLUDE})
target_link_libraries(samples_text
  PUBLIC shardgrad fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE ${SHARDGRAD_PCRE2_LIBRARY} ${SHARDGRAD_UTF8PROC_LIBRARY} ${SHARDGRAD_CSV_LIBRARY}
    Iconv::Iconv)
