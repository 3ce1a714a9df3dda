target_compile_definitions(test_kernels PRIVATE SHARDGRAD_TEST_ONEDNN=$<BOOL:${SHARDGRAD_HAS_ONEDNN}>)

# The library chooses how to multiply once, so each build of OpenBLAS gets a process of its own.
if(NOT SHARDGRAD_HAS_OPENBLAS OR NOT OpenMP_CXX_FOUND)
  return()
endif()

add_executable(test_openblas openblas_builds.cpp)
target_link_libraries(test_openblas PRIVATE shardgrad_test_support OpenMP::OpenMP_CXX)
target_include_directories(test_openblas SYSTEM PRIVATE ${SHARDGRAD_OPENBLAS_INCLUDE})
shardgrad_configure(test_openblas)
foreach(build pthread openmp serial fallback)
  add_test(NAME openblas_${build} COMMAND test_openblas "[${build}]")
endforeach()
