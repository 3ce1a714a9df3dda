cmake_minimum_required(VERSION 3.25)
project(shardgrad VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Autograd of any order, with sharding that follows the graph")

option(SHARDGRAD_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SHARDGRAD_BUILD_SAMPLES "Build the samples and the benchmark" ${PROJECT_IS_TOP_LEVEL})
option(SHARDGRAD_NATIVE "Use this host's vector instructions; off gives a portable library"
       ${PROJECT_IS_TOP_LEVEL})
option(SHARDGRAD_OPENBLAS "Multiply matrices with OpenBLAS if it is found; off uses Eigen" ON)
option(SHARDGRAD_WERROR "Treat compiler warnings as errors" OFF)
set(SHARDGRAD_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/settings.cmake)
include(cmake/library.cmake)

if(SHARDGRAD_BUILD_SAMPLES)
  add_subdirectory(samples)
endif()
if(SHARDGRAD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
