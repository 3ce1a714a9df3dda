# The five layers, as one library.

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS C)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS CXX)
if(SHARDGRAD_OPENBLAS)
  find_library(SHARDGRAD_OPENBLAS_LIBRARY openblas)
  find_path(SHARDGRAD_OPENBLAS_INCLUDE openblas_config.h
            PATH_SUFFIXES openblas openblas-pthread openblas-openmp openblas-serial)
endif()

# Headers sit beside their sources, yet are included as <shardgrad/LAYER/...>, as when installed.
set(SHARDGRAD_LAYERS runtime kernels autograd sharding nn)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/shardgrad)
set(sources)
foreach(layer IN LISTS SHARDGRAD_LAYERS)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${layer} ${PROJECT_BINARY_DIR}/include/shardgrad/${layer}
       SYMBOLIC)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${layer}/*.cpp)
  list(APPEND sources ${found})
endforeach()
list(FILTER sources EXCLUDE REGEX "/(runtime|kernels)/cuda/[^/]*$")

add_library(shardgrad ${sources})
add_library(shardgrad::shardgrad ALIAS shardgrad)
shardgrad_configure(shardgrad)
set_target_properties(shardgrad PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(shardgrad PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
target_include_directories(shardgrad PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
target_link_libraries(shardgrad PRIVATE
  MPI::MPI_C fmt::fmt Threads::Threads
  $<BUILD_INTERFACE:Eigen3::Eigen> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
if(OpenMP_CXX_FOUND)
  target_link_libraries(shardgrad PRIVATE OpenMP::OpenMP_CXX)
endif()

# Integer arithmetic wraps, as PyTorch's does. Eigen gets a namespace of its own, so that its inline
# functions never merge with those of a host's Eigen.
file(GLOB cpu_kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cpu/*.cpp)
set(cpu_flags -fwrapv -fno-math-errno -ffp-contract=fast)
set(cpu_definitions Eigen=shardgrad_eigen EIGEN_DONT_PARALLELIZE)
if(SHARDGRAD_NATIVE)
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-march=native SHARDGRAD_HAS_MARCH_NATIVE)
  if(SHARDGRAD_HAS_MARCH_NATIVE)
    list(APPEND cpu_flags -march=native)
  endif()
endif()
if(SHARDGRAD_OPENBLAS AND SHARDGRAD_OPENBLAS_LIBRARY AND SHARDGRAD_OPENBLAS_INCLUDE)
  list(APPEND cpu_definitions SHARDGRAD_HAS_OPENBLAS)
  target_include_directories(shardgrad SYSTEM PRIVATE ${SHARDGRAD_OPENBLAS_INCLUDE})
  target_link_libraries(shardgrad PRIVATE ${SHARDGRAD_OPENBLAS_LIBRARY})
else()
  message(STATUS "shardgrad: multiplying matrices with Eigen, which is slower than OpenBLAS")
endif()
set_source_files_properties(${cpu_kernels} PROPERTIES
  COMPILE_OPTIONS "${cpu_flags}" COMPILE_DEFINITIONS "${cpu_definitions}")

include(${CMAKE_CURRENT_LIST_DIR}/cuda.cmake)
