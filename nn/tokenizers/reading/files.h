#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace shardgrad::detail {

/// Small files by name, with their bytes. A name may start with one subfolder.
using Files = std::map<std::string, std::string>;

/// Those of these files that are there. A subfolder's name stands for the files in it.
Files read_files(const std::filesystem::path& folder, const std::vector<std::string>& names);

/// The name of every file that `Tokenizer::files` can hold, and of their one subfolder.
std::vector<std::string> tokenizer_file_names();

}  // namespace shardgrad::detail
