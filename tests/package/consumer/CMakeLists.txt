# A project of its own, which takes shardgrad from an installed package or from a git repository.

cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

set(host_settings CMAKE_CXX_FLAGS CMAKE_CXX_STANDARD CMAKE_BUILD_TYPE CMAKE_CXX_COMPILER_LAUNCHER
    CMAKE_RUNTIME_OUTPUT_DIRECTORY CMAKE_POSITION_INDEPENDENT_CODE BUILD_SHARED_LIBS)
foreach(setting IN LISTS host_settings)
  set(before_${setting} "${${setting}}")
endforeach()

if(SHARDGRAD_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(shardgrad GIT_REPOSITORY ${SHARDGRAD_GIT_URL} GIT_TAG ${SHARDGRAD_GIT_TAG})
  FetchContent_MakeAvailable(shardgrad)
else()
  find_package(shardgrad 0.1 REQUIRED)
endif()

foreach(setting IN LISTS host_settings)
  if(NOT "${before_${setting}}" STREQUAL "${${setting}}")
    message(FATAL_ERROR "shardgrad changed the host's ${setting} to '${${setting}}'")
  endif()
endforeach()
foreach(property INTERFACE_COMPILE_OPTIONS INTERFACE_COMPILE_DEFINITIONS)
  get_target_property(leaked shardgrad::shardgrad ${property})
  if(leaked)
    message(FATAL_ERROR "shardgrad passes ${leaked} on to the host")
  endif()
endforeach()
if(TARGET train_gpt OR TARGET test_autograd)
  message(FATAL_ERROR "shardgrad builds its samples or tests for the host")
endif()

find_package(Threads REQUIRED)
add_executable(gradient_penalty ../../../samples/gradient_penalty.cpp)
target_link_libraries(gradient_penalty PRIVATE shardgrad::shardgrad)
add_executable(threads threads.cpp)
target_link_libraries(threads PRIVATE shardgrad::shardgrad Threads::Threads)
