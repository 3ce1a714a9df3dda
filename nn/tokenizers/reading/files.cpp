#include "shardgrad/nn/tokenizers/reading/files.h"

#include "shardgrad/autograd/files/file.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

Files read_files(const std::filesystem::path& folder, const std::vector<std::string>& names) try {
  Files files;
  for (const std::string& name : names) {
    if (is_directory(folder / name)) {
      for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder / name)) {
        if (is_regular_file(file)) files[name / file.filename()] = InputFile(file).read_all();
      }
    } else if (exists(folder / name)) {
      files[name] = InputFile(folder / name).read_all();
    }
  }
  return files;
} catch (const std::filesystem::filesystem_error& error) {
  fail("cannot open {}: {}", error.path1().string(), error.code().message());
}

// Those that hold a vocabulary come first. The last three are only passed on, for other programs.
std::vector<std::string> tokenizer_file_names() {
  return {"tokenizer.json",
          "vocab.json",
          "vocab.txt",
          "merges.txt",
          "tokenizer_config.json",
          "special_tokens_map.json",
          "added_tokens.json",
          "chat_template.jinja",
          "additional_chat_templates",
          "tokenizer.model"};
}

}  // namespace shardgrad::detail
