# The samples' parts, and the programs themselves.

find_package(ZLIB REQUIRED)
file(GLOB cases CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(test_samples ${cases})
shardgrad_configure(test_samples)
target_link_libraries(test_samples PRIVATE shardgrad_test_support samples_trainer ZLIB::ZLIB)
target_compile_definitions(test_samples PRIVATE
  SHARDGRAD_BIN_DIR="$<TARGET_FILE_DIR:train_gpt>" SHARDGRAD_MPIRUN="${SHARDGRAD_MPIRUN}")
add_dependencies(test_samples generate gradient_penalty hessian_spectrum train_classifier train_gpt train_mlp)

add_test(NAME samples COMMAND test_samples "~[ranks]~[.]")
set_tests_properties(samples PROPERTIES TIMEOUT 600 PROCESSORS 2)
foreach(ranks 1 2 3)
  shardgrad_add_mpi_test(samples_on_${ranks} ${ranks} $<TARGET_FILE:test_samples> "[ranks]~[.]")
endforeach()

add_executable(resnet_probe resnet_probe.cpp)
target_include_directories(resnet_probe PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(resnet_probe PRIVATE shardgrad)
shardgrad_configure(resnet_probe)
target_compile_options(resnet_probe PRIVATE -O0)
