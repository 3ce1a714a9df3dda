if(NOT SHARDGRAD_HAS_CUDNN)
  return()
endif()

set(wrapper "")
emulated_test(cudnn 1 0 cpu test_cuda "[cudnn]")
gpu_test(kernels cudnn 1 cpu test_cuda "[cudnn]~[mocks]")

emulated_test(failed_cudnn 1 0 cpu test_cuda "if cuDNN cannot start*")
emulated_test(own_convolutions 1 0 cpu test_cuda "[convolutions]")
set_property(TEST emulated_failed_cudnn emulated_own_convolutions APPEND PROPERTY
             ENVIRONMENT SHARDGRAD_MOCKS_CUDNN=0)

add_executable(test_real_cudnn real_cudnn.cpp ${PROJECT_SOURCE_DIR}/kernels/cuda/cudnn_plan.cpp)
shardgrad_configure(test_real_cudnn)
target_include_directories(test_real_cudnn SYSTEM PRIVATE
  ${CUDAToolkit_INCLUDE_DIRS} ${SHARDGRAD_CUDNN_INCLUDE})
target_link_libraries(test_real_cudnn PRIVATE ${SHARDGRAD_CUDNN_LIBRARY} shardgrad_test_support)
add_test(NAME cuda_real_cudnn COMMAND test_real_cudnn)
set_tests_properties(cuda_real_cudnn PROPERTIES ENVIRONMENT SHARDGRAD_DEVICE=cpu)
