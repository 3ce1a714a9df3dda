# The CUDA back end. All that needs NVIDIA's libraries goes into a module, which the library loads
# when a GPU is first used.

set(SHARDGRAD_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if it can be built")
set(SHARDGRAD_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "The GPUs to compile kernels for")
option(SHARDGRAD_CUDNN "Give convolutions on GPUs to cuDNN 9, if it is found" ON)
option(SHARDGRAD_DEFER_CUDA "Build the CUDA back end with all targets, not with each program" OFF)
mark_as_advanced(SHARDGRAD_DEFER_CUDA)
set(SHARDGRAD_HAS_CUDA OFF)
if(SHARDGRAD_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
    find_package(CUDAToolkit 12 QUIET)
    find_path(SHARDGRAD_NCCL_INCLUDE nccl.h
              HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
    find_library(SHARDGRAD_NCCL_LIBRARY NAMES nccl libnccl.so.2
                 HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
    find_path(SHARDGRAD_CUBLAS_INCLUDE cublas_v2.h
              HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUBLAS_ROOT} ENV CUBLAS_ROOT PATH_SUFFIXES include)
    get_filename_component(cublas_folder "${CUDA_cublas_LIBRARY}" DIRECTORY)
    find_library(SHARDGRAD_CUBLAS_LIBRARY NAMES cublas libcublas.so.${CUDAToolkit_VERSION_MAJOR}
                 HINTS ${cublas_folder} ${CUBLAS_ROOT} ENV CUBLAS_ROOT PATH_SUFFIXES lib)
    # The two libraries of cuBLAS must be of one release, so the second is sought beside the first.
    get_filename_component(cublas_folder "${SHARDGRAD_CUBLAS_LIBRARY}" DIRECTORY)
    find_library(SHARDGRAD_CUBLASLT_LIBRARY NAMES cublasLt libcublasLt.so.${CUDAToolkit_VERSION_MAJOR}
                 NAMES_PER_DIR PATHS ${cublas_folder} NO_DEFAULT_PATH)
    find_path(SHARDGRAD_CUFFT_INCLUDE cufft.h
              HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUFFT_ROOT} ENV CUFFT_ROOT PATH_SUFFIXES include)
    find_library(SHARDGRAD_CUFFT_LIBRARY NAMES cufft libcufft.so.12 libcufft.so.11
                 HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUFFT_ROOT} ENV CUFFT_ROOT PATH_SUFFIXES lib)
  endif()
  if(NOT CUDAToolkit_FOUND OR NOT CMAKE_CUDA_COMPILER)
    set(missing "nvcc of CUDA 12 or later (CUDACXX names it)")
  elseif(NOT SHARDGRAD_CUBLAS_INCLUDE OR NOT SHARDGRAD_CUBLAS_LIBRARY
         OR NOT SHARDGRAD_CUBLASLT_LIBRARY)
    set(missing "cuBLAS and cuBLASLt (CUBLAS_ROOT names their folder)")
  elseif(NOT SHARDGRAD_CUFFT_INCLUDE OR NOT SHARDGRAD_CUFFT_LIBRARY)
    set(missing "cuFFT (CUFFT_ROOT names its folder)")
  elseif(NOT SHARDGRAD_NCCL_INCLUDE OR NOT SHARDGRAD_NCCL_LIBRARY)
    set(missing "NCCL (NCCL_ROOT names its folder)")
  else()
    set(SHARDGRAD_HAS_CUDA ON)
  endif()
  if(NOT SHARDGRAD_HAS_CUDA AND SHARDGRAD_CUDA STREQUAL "AUTO")
    message(STATUS "shardgrad: building for the CPU alone, for want of ${missing}")
  elseif(NOT SHARDGRAD_HAS_CUDA)
    message(FATAL_ERROR "SHARDGRAD_CUDA is ${SHARDGRAD_CUDA}, which needs ${missing}")
  endif()
endif()

if(NOT SHARDGRAD_HAS_CUDA)
  target_sources(shardgrad PRIVATE
    ${PROJECT_SOURCE_DIR}/runtime/cuda/absent.cpp ${PROJECT_SOURCE_DIR}/kernels/cuda/loader.cpp)
  return()
endif()

set(SHARDGRAD_HAS_CUDNN OFF)
if(SHARDGRAD_CUDNN)
  # Older releases lack this header.
  find_path(SHARDGRAD_CUDNN_INCLUDE cudnn_graph.h
            HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  find_library(SHARDGRAD_CUDNN_LIBRARY NAMES libcudnn.so.9
               HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
  if(SHARDGRAD_CUDNN_INCLUDE AND SHARDGRAD_CUDNN_LIBRARY)
    set(SHARDGRAD_HAS_CUDNN ON)
  else()
    message(STATUS "shardgrad: convolving without cuDNN 9 (CUDNN_ROOT names its folder)")
  endif()
endif()

# The library refuses a module that was built from other headers.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/*.h
     ${PROJECT_SOURCE_DIR}/kernels/interface/*.h ${PROJECT_SOURCE_DIR}/kernels/portable/*.h
     ${PROJECT_SOURCE_DIR}/kernels/cuda/module.h)
set(build_name ${PROJECT_BINARY_DIR}/include/shardgrad/build_name.h)
add_custom_command(OUTPUT ${build_name} DEPENDS ${headers} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DOUT=${build_name} -DVERSION=${PROJECT_VERSION} "-DHEADERS=${headers}"
          -P ${CMAKE_CURRENT_LIST_DIR}/cuda_build_name.cmake)
add_custom_target(shardgrad_build_name DEPENDS ${build_name})
add_dependencies(shardgrad shardgrad_build_name)

# The module's host code. The tests link these same objects to their mocks of CUDA.
file(GLOB sources CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/runtime/cuda/*.cpp ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(absent|loader)\\.cpp$")
if(NOT SHARDGRAD_HAS_CUDNN)
  list(FILTER sources EXCLUDE REGEX "/cudnn[^/]*$")
endif()
add_library(shardgrad_cuda_host OBJECT ${sources})
shardgrad_configure(shardgrad_cuda_host)
add_dependencies(shardgrad_cuda_host shardgrad_build_name)
set_target_properties(shardgrad_cuda_host PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(shardgrad_cuda_host PUBLIC ${PROJECT_BINARY_DIR}/include)
target_include_directories(shardgrad_cuda_host SYSTEM PUBLIC
  ${CUDAToolkit_INCLUDE_DIRS} ${SHARDGRAD_CUBLAS_INCLUDE} ${SHARDGRAD_CUFFT_INCLUDE}
  ${SHARDGRAD_NCCL_INCLUDE})
target_link_libraries(shardgrad_cuda_host PUBLIC fmt::fmt Threads::Threads)
target_link_options(shardgrad_cuda_host INTERFACE $<HOST_LINK:LINKER:--no-undefined>)

# The kernels are one translation unit: most of nvcc's time for each would go on the same headers.
file(GLOB kernels CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
list(TRANSFORM kernels REPLACE ".+" "#include \"shardgrad/\\0\"\n")
string(JOIN "" SHARDGRAD_CUDA_KERNELS ${kernels})
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/cuda_kernels.cu CONTENT "${SHARDGRAD_CUDA_KERNELS}")

add_library(shardgrad_cuda MODULE ${PROJECT_BINARY_DIR}/cuda_kernels.cu)
shardgrad_configure(shardgrad_cuda)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # which does not know that nvcc has C++20
  target_compile_options(shardgrad_cuda PRIVATE -std=c++20)
else()
  target_compile_features(shardgrad_cuda PRIVATE cuda_std_20)
endif()
target_compile_options(shardgrad_cuda PRIVATE --expt-relaxed-constexpr
  $<$<BOOL:${SHARDGRAD_WERROR}>:--Werror=all-warnings>)
target_link_libraries(shardgrad_cuda PRIVATE
  shardgrad_cuda_host CUDA::cudart ${SHARDGRAD_CUBLAS_LIBRARY} ${SHARDGRAD_CUBLASLT_LIBRARY}
  ${SHARDGRAD_CUFFT_LIBRARY} ${SHARDGRAD_NCCL_LIBRARY})
if(SHARDGRAD_HAS_CUDNN)
  target_compile_definitions(shardgrad_cuda_host PUBLIC SHARDGRAD_HAS_CUDNN)
  target_include_directories(shardgrad_cuda_host SYSTEM PUBLIC ${SHARDGRAD_CUDNN_INCLUDE})
  target_link_libraries(shardgrad_cuda PRIVATE ${SHARDGRAD_CUDNN_LIBRARY})
endif()
set_target_properties(shardgrad_cuda PROPERTIES
  OUTPUT_NAME shardgrad_cuda-${PROJECT_VERSION} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda
  CUDA_ARCHITECTURES "${SHARDGRAD_CUDA_ARCHITECTURES}"
  CUDA_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}"
  CUDA_RUNTIME_LIBRARY None CUDA_VISIBILITY_PRESET hidden
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)

target_sources(shardgrad PRIVATE
  ${PROJECT_SOURCE_DIR}/runtime/cuda/loader.cpp ${PROJECT_SOURCE_DIR}/kernels/cuda/loader.cpp)
set_source_files_properties(${PROJECT_SOURCE_DIR}/runtime/cuda/loader.cpp PROPERTIES
  COMPILE_DEFINITIONS SHARDGRAD_CUDA_MODULE_NAME="$<TARGET_FILE_NAME:shardgrad_cuda>")
if(NOT SHARDGRAD_DEFER_CUDA)
  add_dependencies(shardgrad shardgrad_cuda)
endif()

# The module is found on the run path of whatever holds the library's code.
include(GNUInstallDirs)
if(SHARDGRAD_INSTALL)
  install(TARGETS shardgrad_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
set_target_properties(shardgrad PROPERTIES
  BUILD_RPATH ${PROJECT_BINARY_DIR}/cuda INSTALL_RPATH $ORIGIN)
set(wanted "$<NOT:$<BOOL:$<TARGET_PROPERTY:SHARDGRAD_OWN_RPATH>>>")
target_link_options(shardgrad INTERFACE
  "$<BUILD_INTERFACE:$<${wanted}:LINKER:-rpath,${PROJECT_BINARY_DIR}/cuda>>"
  "$<INSTALL_INTERFACE:LINKER:-rpath,$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}>")
