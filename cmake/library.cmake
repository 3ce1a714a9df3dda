# The five layers, as one library.

find_package(MPI REQUIRED COMPONENTS C)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3 QUIET)
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_path(SHARDGRAD_JSON_INCLUDE nlohmann/json.hpp PATHS ${SHARDGRAD_HEADERS_OF_PIP} REQUIRED)
  add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
  target_include_directories(nlohmann_json::nlohmann_json INTERFACE ${SHARDGRAD_JSON_INCLUDE})
endif()
find_package(Threads REQUIRED)
find_path(SHARDGRAD_DLPACK_INCLUDE dlpack/dlpack.h PATHS ${SHARDGRAD_HEADERS_OF_PIP} REQUIRED)
find_package(OpenMP COMPONENTS CXX)
if(SHARDGRAD_OPENBLAS)
  find_library(SHARDGRAD_OPENBLAS_LIBRARY openblas)
  find_path(SHARDGRAD_OPENBLAS_INCLUDE openblas_config.h
            PATH_SUFFIXES openblas openblas-pthread openblas-openmp openblas-serial)
endif()
if(SHARDGRAD_ONEDNN)
  find_library(SHARDGRAD_ONEDNN_LIBRARY dnnl)
  find_path(SHARDGRAD_ONEDNN_INCLUDE oneapi/dnnl/dnnl.hpp)
  # Its major versions differ in their functions, so the package asks for this one's file.
  file(REAL_PATH "${SHARDGRAD_ONEDNN_LIBRARY}" file)
  string(REGEX MATCH "libdnnl\\.(a|so\\.[0-9]+)" SHARDGRAD_ONEDNN_FILE "${file}")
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
list(FILTER sources EXCLUDE REGEX "/nn/(models|tokenizers)/")

add_library(shardgrad ${sources})
add_library(shardgrad::shardgrad ALIAS shardgrad)
shardgrad_configure(shardgrad)
set_target_properties(shardgrad PROPERTIES POSITION_INDEPENDENT_CODE ON
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_include_directories(shardgrad SYSTEM PRIVATE ${SHARDGRAD_DLPACK_INCLUDE})
target_compile_options(shardgrad PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
target_include_directories(shardgrad PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
target_link_libraries(shardgrad PRIVATE
  $<BUILD_INTERFACE:MPI::MPI_C> $<INSTALL_INTERFACE:MPI::MPI_CXX> fmt::fmt Threads::Threads
  ${CMAKE_DL_LIBS}
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
if(OpenMP_CXX_FOUND)
  target_link_libraries(shardgrad PRIVATE OpenMP::OpenMP_CXX)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/eigen.cmake)
# Files may hold float16, which is Eigen's.
set_source_files_properties(${PROJECT_SOURCE_DIR}/autograd/files/elements.cpp PROPERTIES
  COMPILE_OPTIONS "${SHARDGRAD_EIGEN_FLAGS}")

# Integer arithmetic wraps, as PyTorch's does.
file(GLOB cpu_kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cpu/*.cpp)
set(cpu_flags -fwrapv -fno-math-errno -ffp-contract=fast ${SHARDGRAD_EIGEN_FLAGS})

# On x86-64 the kernels use the highest of the standard levels that this host has, so that
# host.cpp can tell exactly which processors they run on. Arm's vectors need no flag.
set(level 1)
if(SHARDGRAD_NATIVE AND NOT CMAKE_CROSSCOMPILING AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -march=native -dM -E -x c++ /dev/null
                  OUTPUT_VARIABLE macros ERROR_QUIET)
  if(macros MATCHES "__AVX512VL__")
    set(level 4)
  elseif(macros MATCHES "__AVX2__" AND macros MATCHES "__FMA__")
    set(level 3)
  endif()
endif()
set(SHARDGRAD_VECTOR_FLAGS "")
if(level GREATER 1)
  set(SHARDGRAD_VECTOR_FLAGS -march=x86-64-v${level})
endif()
list(APPEND cpu_flags ${SHARDGRAD_VECTOR_FLAGS})
set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/interface/host.cpp PROPERTIES
  COMPILE_DEFINITIONS SHARDGRAD_X86_LEVEL=${level})

foreach(library openblas onednn)
  string(TOUPPER ${library} name)
  set(SHARDGRAD_HAS_${name} OFF)
  if(NOT SHARDGRAD_${name} OR NOT SHARDGRAD_${name}_LIBRARY OR NOT SHARDGRAD_${name}_INCLUDE)
    message(STATUS "shardgrad: building without ${library}, which makes some matmuls faster")
    continue()
  endif()
  set(SHARDGRAD_HAS_${name} ON)
  list(APPEND cpu_flags -DSHARDGRAD_HAS_${name})
  target_include_directories(shardgrad SYSTEM PRIVATE ${SHARDGRAD_${name}_INCLUDE})
  target_link_libraries(shardgrad PRIVATE
    $<BUILD_INTERFACE:${SHARDGRAD_${name}_LIBRARY}> $<INSTALL_INTERFACE:shardgrad::${library}>)
endforeach()
set_source_files_properties(${cpu_kernels} PROPERTIES COMPILE_OPTIONS "${cpu_flags}")

# Debian and Ubuntu have this header only in the package of another library.
find_path(SHARDGRAD_POCKETFFT_INCLUDE pocketfft_hdronly.h PATH_SUFFIXES pocketfft gemmi/third_party)
if(SHARDGRAD_POCKETFFT_INCLUDE)
  target_include_directories(shardgrad SYSTEM PRIVATE ${SHARDGRAD_POCKETFFT_INCLUDE})
  set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/cpu/fourier.cpp PROPERTIES
    COMPILE_DEFINITIONS SHARDGRAD_HAS_POCKETFFT)
else()
  message(STATUS "shardgrad: building without pocketfft, so sg::fft throws on the CPU")
endif()

# A sanitized build is hardly optimised, which would make the kernels crawl. But Eigen's products
# and factorisations take minutes to optimise with sanitizers.
if(SHARDGRAD_SANITIZE)
  list(FILTER cpu_kernels EXCLUDE REGEX "/(fourier|gemm|linalg)\\.cpp$")
  set_property(SOURCE ${cpu_kernels} APPEND PROPERTY COMPILE_OPTIONS -O1)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/cuda.cmake)
