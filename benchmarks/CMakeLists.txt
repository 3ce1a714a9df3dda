shardgrad_add_sample(shardgrad_bench bench.cpp workloads.cpp)
target_link_libraries(shardgrad_bench PRIVATE samples_trainer)
shardgrad_add_sample(shardgrad_decode decode.cpp)
target_link_libraries(shardgrad_decode PRIVATE shardgrad::models)
shardgrad_add_sample(shardgrad_peak peak.cpp)
set_source_files_properties(peak.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-ffp-contract=fast;${SHARDGRAD_VECTOR_FLAGS}")
add_library(gpu_workloads STATIC gpu/workloads.cpp)
shardgrad_configure(gpu_workloads)
target_link_libraries(gpu_workloads PUBLIC samples_job shardgrad::models)
shardgrad_add_sample(shardgrad_gpu_bench gpu/bench.cpp)
target_link_libraries(shardgrad_gpu_bench PRIVATE gpu_workloads ${CMAKE_DL_LIBS})
shardgrad_add_sample(shardgrad_link link.cpp)
shardgrad_add_sample(shardgrad_orders orders.cpp)
shardgrad_add_sample(shardgrad_optimizers optimizers.cpp)

if(SHARDGRAD_HAS_OPENBLAS AND SHARDGRAD_HAS_ONEDNN AND OpenMP_CXX_FOUND)
  shardgrad_add_sample(shardgrad_matmuls matmuls.cpp)
  target_include_directories(shardgrad_matmuls SYSTEM PRIVATE
    ${SHARDGRAD_OPENBLAS_INCLUDE} ${SHARDGRAD_ONEDNN_INCLUDE})
  target_link_libraries(shardgrad_matmuls PRIVATE
    ${SHARDGRAD_OPENBLAS_LIBRARY} ${SHARDGRAD_ONEDNN_LIBRARY} OpenMP::OpenMP_CXX)
endif()
