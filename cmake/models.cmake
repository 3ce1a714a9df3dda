# shardgrad::models: pretrained models and their tokenizers. It is a library of its own, so that a
# program that links only the core needs none of its dependencies.

include(${CMAKE_CURRENT_LIST_DIR}/shardgradTextLibraries.cmake)
if(shardgrad_text_missing)
  if(SHARDGRAD_BUILD_SAMPLES)
    message(FATAL_ERROR "The samples need shardgrad::models, and that needs ${shardgrad_text_missing}")
  endif()
  message(STATUS "shardgrad: leaving out shardgrad::models, for want of ${shardgrad_text_missing}")
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/nn/models/*.cpp ${PROJECT_SOURCE_DIR}/nn/tokenizers/*.cpp)
add_library(shardgrad_models ${sources})
add_library(shardgrad::models ALIAS shardgrad_models)
shardgrad_configure(shardgrad_models)
set_target_properties(shardgrad_models PROPERTIES EXPORT_NAME models POSITION_INDEPENDENT_CODE ON
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  INSTALL_RPATH $ORIGIN)
target_link_libraries(shardgrad_models PUBLIC shardgrad PRIVATE
  fmt::fmt shardgrad::pcre2-8 shardgrad::utf8proc $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# A project that embeds this one compiles it only if it links it.
if(NOT PROJECT_IS_TOP_LEVEL AND NOT SHARDGRAD_INSTALL)
  set_target_properties(shardgrad_models PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
