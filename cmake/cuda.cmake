# The CUDA back end.

target_sources(shardgrad PRIVATE
  ${PROJECT_SOURCE_DIR}/runtime/cuda/absent.cpp ${PROJECT_SOURCE_DIR}/kernels/cuda/absent.cpp)
