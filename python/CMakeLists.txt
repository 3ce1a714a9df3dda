# The Python package. It is put together in python/shardgrad of the build folder, where it can be
# imported, and the component `python` installs what was built of it.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/shardgrad)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/shardgrad
     shardgrad/*.py shardgrad/py.typed)
foreach(module IN LISTS modules)
  get_filename_component(folder ${package}/${module} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/shardgrad/${module} ${package}/${module} SYMBOLIC)
endforeach()
list(TRANSFORM modules PREPEND shardgrad/)

include(${PROJECT_SOURCE_DIR}/cmake/public_headers.cmake)
list(TRANSFORM SHARDGRAD_PUBLIC_HEADERS PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE headers)
file(GLOB generator CONFIGURE_DEPENDS generate/*.py)
set(bindings ${CMAKE_CURRENT_BINARY_DIR}/generated.cpp)
set(generated _generated _library _functional _layers _optimizers)
list(TRANSFORM generated REPLACE ".+" "${package}/\\0.py")
add_custom_command(OUTPUT ${bindings} ${generated} DEPENDS ${generator} ${headers} ${modules}
  COMMAND ${Python_EXECUTABLE} -B -m generate ${PROJECT_SOURCE_DIR} ${bindings} ${package}
          ${SHARDGRAD_PUBLIC_HEADERS}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE ${sources} ${bindings})
shardgrad_configure(_core)
# Each binding is a few instructions round a call, so optimising would only slow the build.
target_compile_options(_core PRIVATE -O1)
target_compile_definitions(_core PRIVATE SHARDGRAD_VERSION="${PROJECT_VERSION}")
target_include_directories(_core PRIVATE bindings)
target_link_libraries(_core PRIVATE shardgrad::models)
# The library's symbols, and those of its own copies of others, must not meet PyTorch's.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} SHARDGRAD_OWN_RPATH ON
  BUILD_RPATH ${PROJECT_BINARY_DIR}/cuda INSTALL_RPATH $ORIGIN/lib INSTALL_RPATH_USE_LINK_PATH ON)

add_custom_command(OUTPUT ${package}/_core/__init__.pyi DEPENDS _core ${generated}
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}:$ENV{PYTHONPATH}
          ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/generate/stubs.py ${package}
  VERBATIM)
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin/shardgrad ${package}/bin/shardgrad SYMBOLIC)
add_custom_target(shardgrad_python ALL DEPENDS ${package}/_core/__init__.pyi shardgrad_command)

set(only_here COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS _core LIBRARY DESTINATION shardgrad ${only_here})
install(FILES ${generated} DESTINATION shardgrad ${only_here})
install(DIRECTORY ${package}/_core DESTINATION shardgrad ${only_here})
install(TARGETS shardgrad_command RUNTIME DESTINATION shardgrad/bin ${only_here})
if(TARGET shardgrad_cuda)
  install(TARGETS shardgrad_cuda LIBRARY DESTINATION shardgrad/lib ${only_here})
endif()
if(NOT SHARDGRAD_INSTALL)
  set_target_properties(shardgrad_command PROPERTIES SHARDGRAD_OWN_RPATH ON
    BUILD_RPATH ${PROJECT_BINARY_DIR}/cuda INSTALL_RPATH $ORIGIN/../lib)
endif()
