# That the host does not wait in a step, and what the benchmark and scripts/gpu-check say on mocks.
if(NOT SHARDGRAD_BUILD_SAMPLES)
  return()
endif()

target_sources(test_cuda PRIVATE workload_waits.cpp)
target_link_libraries(test_cuda PRIVATE gpu_workloads)
foreach(ranks 1 2)
  set(wrapper "")
  emulated_test(workload_waits_on_${ranks} ${ranks} 0 cuda test_cuda "no workload of the benchmark*")
  set_property(TEST emulated_workload_waits_on_${ranks} APPEND PROPERTY
               ENVIRONMENT SHARDGRAD_MOCKS_IDLE=1)
  set(wrapper ${CMAKE_CURRENT_SOURCE_DIR}/trainer-waits)
  foreach(trainer train_gpt train_classifier train_mlp)
    emulated_test(${trainer}_waits_on_${ranks} ${ranks} 0 cuda ${trainer})
  endforeach()
endforeach()

set(wrapper ${CMAKE_CURRENT_SOURCE_DIR}/estimates)
emulated_test(estimates 1 0 cuda shardgrad_gpu_bench)
set(wrapper ${CMAKE_CURRENT_SOURCE_DIR}/budgets)
emulated_test(budgets 1 0 cuda shardgrad_gpu_bench)
set_property(TEST emulated_budgets APPEND PROPERTY
             ENVIRONMENT WITH_CUDNN=$<$<BOOL:${SHARDGRAD_HAS_CUDNN}>:1>)
set(wrapper "")

add_test(NAME emulated_packed_programs
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/packed-programs ${PROJECT_BINARY_DIR})
set_tests_properties(emulated_packed_programs PROPERTIES LABELS cuda-emulated TIMEOUT 600)
