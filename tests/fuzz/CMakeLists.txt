# scripts/dev/fuzz links and runs the target with clang. Compiling it here keeps it from going stale.

add_library(fuzz_safetensors_header OBJECT safetensors_header.cpp)
target_link_libraries(fuzz_safetensors_header PRIVATE shardgrad)
shardgrad_configure(fuzz_safetensors_header)
