add_test(NAME cuda_no_spills COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/no-spills ${CMAKE_CUDA_COMPILER}
  "-I$<JOIN:$<TARGET_PROPERTY:shardgrad_cuda,INCLUDE_DIRECTORIES>,;-I>" COMMAND_EXPAND_LISTS)

set(wrapper)
emulated_test(long_attention 1 0 cpu test_cuda "long attention*")
set_property(TEST emulated_long_attention APPEND PROPERTY ENVIRONMENT SHARDGRAD_MOCKS_IDLE=1)

# Training with sequences of several tiles, which must launch every pass.
if(SHARDGRAD_BUILD_SAMPLES)
  set(wrapper ${CMAKE_CURRENT_SOURCE_DIR}/same-losses ${tolerance_bf16})
  foreach(gpus 1 2)
    emulated_test(train_gpt_on_tensor_cores_${gpus} ${gpus} ${gpus} cuda train_gpt --dtype bf16)
    set_property(TEST emulated_train_gpt_on_tensor_cores_${gpus} APPEND PROPERTY ENVIRONMENT
      "SHAPE=--width 32 --heads 2 --seq-len 72"
      "KERNELS=Output FirstByQuery FirstByKey Tangent SecondByQuery SecondByKey")
  endforeach()
endif()
set(wrapper)
