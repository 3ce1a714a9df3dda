# An Eigen for the library alone. A host may have its own, of any version and with any settings,
# so neither its target, its cache entries, its include paths nor its macros take part.

function(shardgrad_eigen_is_recent result folder)
  # Eigen 3.4 brought this header.
  if(NOT EXISTS ${folder}/Eigen/src/Core/Reshaped.h)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_path(SHARDGRAD_EIGEN_INCLUDE unsupported/Eigen/SpecialFunctions PATH_SUFFIXES eigen3
          PATHS ${SHARDGRAD_HEADERS_OF_PIP}
          VALIDATOR shardgrad_eigen_is_recent DOC "The folder of Eigen 3.4 or later")
set(recent TRUE)
shardgrad_eigen_is_recent(recent ${SHARDGRAD_EIGEN_INCLUDE})  # a folder that was given, too
if(NOT recent)
  message(FATAL_ERROR "shardgrad needs Eigen 3.4 or later; SHARDGRAD_EIGEN_INCLUDE names its folder")
endif()

# It is included as <shardgrad_eigen/...>, and reaches its own files by relative paths.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/private)
file(CREATE_LINK ${SHARDGRAD_EIGEN_INCLUDE} ${PROJECT_BINARY_DIR}/private/shardgrad_eigen SYMBOLIC)
target_include_directories(shardgrad SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/private)

# In a namespace of its own, its inline functions never merge with the host's.
get_directory_property(definitions COMPILE_DEFINITIONS)
get_directory_property(options COMPILE_OPTIONS)
foreach(type IN LISTS CMAKE_BUILD_TYPE CMAKE_CONFIGURATION_TYPES)
  string(TOUPPER ${type} type)
  list(APPEND options ${CMAKE_CXX_FLAGS_${type}})
endforeach()
string(REGEX MATCHALL "EIGEN_[A-Z0-9_]+" SHARDGRAD_EIGEN_FLAGS
       "${CMAKE_CXX_FLAGS};${definitions};${options}")
list(TRANSFORM SHARDGRAD_EIGEN_FLAGS PREPEND -U)
list(APPEND SHARDGRAD_EIGEN_FLAGS -DEigen=shardgrad_eigen -DEIGEN_DONT_PARALLELIZE)
