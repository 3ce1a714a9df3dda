# The commands that train and run the language models.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(alone|shardgrad)\\.cpp$")
add_library(samples_trainer STATIC ${sources})
shardgrad_configure(samples_trainer)
target_link_libraries(samples_trainer PUBLIC samples_corpus)
target_include_directories(samples_trainer SYSTEM PRIVATE ${SHARDGRAD_EIGEN_INCLUDE})
# Eigen only solves small dense problems, and is slow to optimise.
set_source_files_properties(lanczos.cpp PROPERTIES COMPILE_OPTIONS -O0)
# Each command has private names that the others have too.
set_source_files_properties(generate.cpp model_spectrum.cpp train_classifier.cpp train_gpt.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

shardgrad_add_sample(shardgrad_command shardgrad.cpp)
target_link_libraries(shardgrad_command PRIVATE samples_trainer)
target_compile_definitions(shardgrad_command PRIVATE SHARDGRAD_VERSION="${PROJECT_VERSION}")
set_target_properties(shardgrad_command PROPERTIES OUTPUT_NAME shardgrad)
if(SHARDGRAD_INSTALL)
  # It finds the shared libraries and the CUDA module wherever the installation is moved to.
  file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(shardgrad_command PROPERTIES SHARDGRAD_OWN_RPATH ON
    BUILD_RPATH ${PROJECT_BINARY_DIR}/cuda INSTALL_RPATH $ORIGIN/${libraries})
  install(TARGETS shardgrad_command)
endif()

set(programs train_gpt train_classifier generate)
set(commands train classify generate)
foreach(program command IN ZIP_LISTS programs commands)
  shardgrad_add_sample(${program} alone.cpp)
  target_link_libraries(${program} PRIVATE samples_trainer)
  target_compile_definitions(${program} PRIVATE SHARDGRAD_COMMAND=${command}_command)
endforeach()
