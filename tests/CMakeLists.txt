# One program for each layer. Its test cases are tagged by what they need:
#   (no tag)  no World; run once, without mpirun
#   [ranks]   run under mpirun on 1, 2, 3 and 4 ranks, all of them in one launch
#   [cpu]     besides: left out when the tests run on real or emulated GPUs
#   [long]    besides: left out when jobs/ repeats the sharding tests under other transports
#   [large]   besides: measures memory at a real size, on code that smaller cases also reach; left
#             out under sanitizers
# Any other tag only names cases that a script or the manual runs alone.

find_package(Catch2 REQUIRED)

add_library(shardgrad_test_support OBJECT)
file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
target_sources(shardgrad_test_support PRIVATE ${support})
target_include_directories(shardgrad_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(shardgrad_test_support PUBLIC shardgrad Catch2::Catch2 fmt::fmt MPI::MPI_C)
target_compile_definitions(shardgrad_test_support PUBLIC
  SHARDGRAD_CATCH_MAJOR=${Catch2_VERSION_MAJOR} OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX
  SHARDGRAD_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
shardgrad_configure(shardgrad_test_support)
# Test code spends its time in the library, so optimising it would only slow the build.
target_compile_options(shardgrad_test_support PUBLIC -O0)

set(SHARDGRAD_MPIRUN ${PROJECT_SOURCE_DIR}/scripts/mpirun)
set(SHARDGRAD_EXPECT_FAILURE ${CMAKE_CURRENT_SOURCE_DIR}/jobs/expect-failure)

# This limit only catches a hang. Sanitizers slow a test several times.
set(test_seconds 600)
set(left_out "")
if(SHARDGRAD_SANITIZE)
  set(left_out "~[large]")
  set(test_seconds 1800)
endif()

# Adds a test that runs a command under mpirun.
function(shardgrad_add_mpi_test name ranks)
  add_test(NAME ${name} COMMAND ${SHARDGRAD_MPIRUN} -n ${ranks} ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT ${test_seconds} PROCESSORS ${ranks} LABELS mpi)
endfunction()

# Builds test_LAYER from LAYER/*_test.cpp and LAYER/support/*.cpp, and adds its runs.
function(shardgrad_add_layer_tests layer)
  file(GLOB cases CONFIGURE_DEPENDS ${layer}/*_test.cpp)
  file(GLOB helpers CONFIGURE_DEPENDS ${layer}/support/*.cpp)
  add_executable(test_${layer} ${cases} ${helpers})
  target_link_libraries(test_${layer} PRIVATE shardgrad_test_support)
  shardgrad_configure(test_${layer})
  add_test(NAME ${layer} COMMAND test_${layer} "~[ranks]~[.]${left_out}")
  set_tests_properties(${layer} PROPERTIES TIMEOUT ${test_seconds})
  if(layer MATCHES "^(runtime|kernels)$")
    return()
  endif()
  foreach(ranks 1 2 3 4)
    shardgrad_add_mpi_test(${layer}_on_${ranks} ${ranks} $<TARGET_FILE:test_${layer}>
                           "[ranks]~[.]${left_out}")
  endforeach()
endfunction()

foreach(layer IN LISTS SHARDGRAD_LAYERS)
  shardgrad_add_layer_tests(${layer})
endforeach()

# The core in under a minute: `ctest -L quick`.
shardgrad_add_mpi_test(sharding_briefly 2 $<TARGET_FILE:test_sharding> "[ranks]~[long]~[large]~[.]")
set_tests_properties(sharding_briefly PROPERTIES ENVIRONMENT SHARDGRAD_TEST_PROGRAMS=50)
set_property(TEST runtime kernels autograd nn nn_on_2 sharding_briefly APPEND PROPERTY LABELS quick)

# Tests that need more than that bring their own build file.
file(GLOB extras CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(extra IN LISTS extras)
  get_filename_component(folder ${extra} DIRECTORY)
  if((folder MATCHES "/samples$" AND NOT SHARDGRAD_BUILD_SAMPLES) OR
     (folder MATCHES "/(models|tokenizers)$" AND NOT TARGET shardgrad_models))
    continue()
  endif()
  add_subdirectory(${folder})
endforeach()
