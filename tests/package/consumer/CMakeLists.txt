# A project of its own, which takes shardgrad from a package, a git repository or a folder.

cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

# This host has an Eigen and settings of its own, and hands them down to every folder.
find_path(HOST_EIGEN Eigen/Core PATH_SUFFIXES eigen3 REQUIRED)
add_library(Eigen3::Eigen INTERFACE IMPORTED)
include_directories(SYSTEM own_eigen ${HOST_EIGEN})
add_compile_definitions(EIGEN_DONT_VECTORIZE EIGEN_DEFAULT_TO_ROW_MAJOR)
add_compile_options(-ffast-math)

set(host_settings CMAKE_CXX_FLAGS CMAKE_CXX_STANDARD CMAKE_BUILD_TYPE CMAKE_CXX_COMPILER_LAUNCHER
    CMAKE_RUNTIME_OUTPUT_DIRECTORY CMAKE_POSITION_INDEPENDENT_CODE BUILD_SHARED_LIBS Eigen3_DIR)
foreach(setting IN LISTS host_settings)
  set(before_${setting} "${${setting}}")
endforeach()

if(SHARDGRAD_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(shardgrad GIT_REPOSITORY ${SHARDGRAD_GIT_URL} GIT_TAG ${SHARDGRAD_GIT_TAG})
  FetchContent_MakeAvailable(shardgrad)
elseif(SHARDGRAD_FOLDER)
  add_subdirectory(${SHARDGRAD_FOLDER} shardgrad)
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
add_executable(neighbour neighbour.cpp)
target_link_libraries(neighbour PRIVATE shardgrad::shardgrad)
add_executable(threads threads.cpp)
target_link_libraries(threads PRIVATE shardgrad::shardgrad Threads::Threads)
if(NOT SHARDGRAD_FOLDER)  # which shows that a host of the core alone does not build the models
  add_executable(fine_tune fine_tune.cpp)
  target_link_libraries(fine_tune PRIVATE shardgrad::models)
endif()
