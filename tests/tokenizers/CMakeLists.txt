# The tokenizers of shardgrad::models, and the reading of text files. None needs a World.

if(NOT TARGET shardgrad_models)
  return()
endif()

file(GLOB cases CONFIGURE_DEPENDS *_test.cpp)
add_executable(test_tokenizers ${cases})
shardgrad_configure(test_tokenizers)
target_link_libraries(test_tokenizers PRIVATE
  shardgrad_test_support shardgrad_models nlohmann_json::nlohmann_json)

add_test(NAME tokenizers COMMAND test_tokenizers "~[.]")
set_tests_properties(tokenizers PROPERTIES TIMEOUT ${test_seconds})
