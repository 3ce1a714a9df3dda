# The models that the trainers and the benchmark share, and their Hugging Face folders.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(samples_models STATIC ${sources})
shardgrad_configure(samples_models)
target_include_directories(samples_models PUBLIC ${PROJECT_SOURCE_DIR}/samples)
target_link_libraries(samples_models PUBLIC shardgrad samples_text fmt::fmt)
