# How this project's own targets are compiled. Nothing here reaches a project that embeds it.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The type of build" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  find_program(SHARDGRAD_CCACHE ccache)
  if(SHARDGRAD_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    # Without this setting, ccache keeps nothing that uses a precompiled header.
    set(CMAKE_CXX_COMPILER_LAUNCHER
        env CCACHE_SLOPPINESS=pch_defines,time_macros ${SHARDGRAD_CCACHE})
  endif()
endif()

set(SHARDGRAD_COMMON_HEADERS
  <algorithm> <array> <atomic> <chrono> <cmath> <filesystem> <functional> <map> <memory> <mutex>
  <optional> <random> <set> <span> <sstream> <string> <unordered_map> <unordered_set> <vector>)

# Makes a target compile faster. Most of a file's time goes on the headers and templates that its
# neighbours have too. A file with flags of its own is left as it is.
function(shardgrad_hasten target)
  get_target_property(sources ${target} SOURCES)
  get_target_property(type ${target} TYPE)
  set(units "")
  foreach(source IN LISTS sources)
    get_source_file_property(options ${source} COMPILE_OPTIONS)
    get_source_file_property(definitions ${source} COMPILE_DEFINITIONS)
    get_source_file_property(path ${source} LOCATION)
    if(options OR definitions)
      set_source_files_properties(${source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    elseif(SHARDGRAD_UNITY AND type MATCHES "^(STATIC|SHARED)_LIBRARY$")
      file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${path})
      string(REGEX MATCH "^(autograd/[a-z]+/|nn/[a-z]+/|[a-z]+/)" folder ${path})
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
      set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
      list(APPEND units ${group})
    else()
      list(APPEND units ${path})
    endif()
  endforeach()

  list(REMOVE_DUPLICATES units)
  list(LENGTH units count)

  # The test programs of several files share one header, which also has the library's and Catch2's.
  get_target_property(libraries ${target} LINK_LIBRARIES)
  if(TARGET shardgrad_test_header AND shardgrad_test_support IN_LIST libraries AND
     type STREQUAL EXECUTABLE AND count GREATER 1)
    target_precompile_headers(${target} REUSE_FROM shardgrad_test_header)
    return()
  endif()

  if(NOT SHARDGRAD_PRECOMPILE OR count LESS 4)  # too few to repay it
    return()
  endif()
  target_precompile_headers(${target} PRIVATE ${SHARDGRAD_COMMON_HEADERS})
endfunction()

# Gives a target the project's language level, warnings and sanitizers.
function(shardgrad_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  # The library counts on NaNs and infinities, whatever flags a host passes down. Without the
  # first flag, clang warns that the second overrides the host's.
  set(flags -ffp-contract=off -fno-fast-math -Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor)
  if(SHARDGRAD_WERROR)
    list(APPEND flags -Werror)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # g++ 12 reports overlapping copies inside std::string that cannot happen.
    list(APPEND flags -Wno-restrict)
  endif()
  if(SHARDGRAD_SANITIZE)
    list(APPEND flags -fsanitize=${SHARDGRAD_SANITIZE} -fno-sanitize-recover=all
         -fno-omit-frame-pointer)
    target_link_options(${target} PUBLIC -fsanitize=${SHARDGRAD_SANITIZE})
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
  # The target's files and their flags are known only at the end of its folder.
  cmake_language(EVAL CODE "cmake_language(DEFER CALL shardgrad_hasten ${target})")
endfunction()
