# shardgrad::models, but for its tokenizers. The [ranks] cases compare it with transformers.

add_library(models_probe OBJECT support/probe.cpp)
shardgrad_configure(models_probe)
target_include_directories(models_probe PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(models_probe PUBLIC shardgrad::models)
target_compile_options(models_probe PUBLIC -O0)

add_executable(model_probe model_probe.cpp)
shardgrad_configure(model_probe)
target_link_libraries(model_probe PRIVATE models_probe)

file(GLOB cases CONFIGURE_DEPENDS *_test.cpp)
add_executable(test_models ${cases})
shardgrad_configure(test_models)
target_link_libraries(test_models PRIVATE shardgrad_test_support models_probe)

add_test(NAME models COMMAND test_models "~[ranks]~[.]")
set_tests_properties(models PROPERTIES TIMEOUT ${test_seconds})
foreach(ranks 1 2 3)
  shardgrad_add_mpi_test(models_on_${ranks} ${ranks} $<TARGET_FILE:test_models> "[ranks]~[.]")
endforeach()
shardgrad_add_mpi_test(models_teams_on_6 6 $<TARGET_FILE:test_models> "[teams]")
