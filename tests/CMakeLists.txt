# One program for each layer. Its test cases are tagged by what they need:
#   (no tag)  no World; run once, without mpirun
#   [ranks]   run under mpirun on 1, 2, 3 and 4 ranks, all of them in one launch
#   [cpu]     besides: left out when the tests run on real or emulated GPUs
#   [long]    besides: left out of the label `quick`, and when jobs/ runs other transports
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

if(SHARDGRAD_PRECOMPILE)
  file(CONFIGURE OUTPUT test_header.cpp CONTENT "")
  add_library(shardgrad_test_header OBJECT ${CMAKE_CURRENT_BINARY_DIR}/test_header.cpp)
  target_link_libraries(shardgrad_test_header PRIVATE shardgrad_test_support)
  target_precompile_headers(shardgrad_test_header PRIVATE
    ${SHARDGRAD_COMMON_HEADERS} support/testing.h)
  shardgrad_configure(shardgrad_test_header)
endif()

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

# Adds a run of a layer's cases with these tags, under mpirun unless `ranks` is 0. Those of the
# core's runs that have slow cases leave them to NAME_slow.
set(quick_runs runtime kernels autograd nn nn_on_2 sharding_on_2)
function(shardgrad_add_run name ranks program tags)
  set(filter "${tags}~[.]${left_out}")
  if(name MATCHES "^(autograd|sharding_on_2)$")
    shardgrad_add_run(${name}_slow ${ranks} ${program} "[long]${tags}")
    string(APPEND filter "~[long]")
  endif()
  if(ranks EQUAL 0)
    add_test(NAME ${name} COMMAND ${program} ${filter})
    set_tests_properties(${name} PROPERTIES TIMEOUT ${test_seconds})
  else()
    shardgrad_add_mpi_test(${name} ${ranks} $<TARGET_FILE:${program}> ${filter})
  endif()
  if(name IN_LIST quick_runs)
    set_property(TEST ${name} APPEND PROPERTY LABELS quick)
  endif()
endfunction()

# Builds test_LAYER from LAYER/*_test.cpp and LAYER/support/*.cpp, and adds its runs.
function(shardgrad_add_layer_tests layer)
  file(GLOB cases CONFIGURE_DEPENDS ${layer}/*_test.cpp)
  file(GLOB helpers CONFIGURE_DEPENDS ${layer}/support/*.cpp)
  add_executable(test_${layer} ${cases} ${helpers})
  target_link_libraries(test_${layer} PRIVATE shardgrad_test_support)
  shardgrad_configure(test_${layer})
  shardgrad_add_run(${layer} 0 test_${layer} "~[ranks]")
  if(layer MATCHES "^(runtime|kernels)$")
    return()
  endif()
  foreach(ranks 1 2 3 4)
    shardgrad_add_run(${layer}_on_${ranks} ${ranks} test_${layer} "[ranks]")
  endforeach()
endfunction()

foreach(layer IN LISTS SHARDGRAD_LAYERS)
  shardgrad_add_layer_tests(${layer})
endforeach()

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
if(SHARDGRAD_PYTHON)
  add_subdirectory(${PROJECT_SOURCE_DIR}/python/tests python)
endif()
