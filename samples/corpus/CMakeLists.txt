# From a text or JSON-lines file to a language model's loss on it.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(samples_corpus STATIC ${sources})
shardgrad_configure(samples_corpus)
target_link_libraries(samples_corpus PUBLIC samples_job samples_text)
