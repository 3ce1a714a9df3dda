#include "shardgrad/autograd/files/replacement.h"

#include <algorithm>
#include <sstream>

#include "shardgrad/autograd/save.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

namespace {

namespace fs = std::filesystem;

/// Lists the old names, one on each line. Writing it is what commits.
constexpr const char* kOldNames = "shardgrad-replaces";

std::string bytes_in(const fs::path& path) {
  const InputFile file(path);
  return file.read(0, file.size());
}

const fs::path& made(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot make the folder '{}': {}", folder.string(), error.message());
  return folder;
}

// A folder may come from anyone, so nothing in it can lead out of it.
bool is_subfolder(const fs::path& path) {
  std::error_code absent;
  return fs::is_directory(fs::symlink_status(path, absent));
}

std::vector<std::string> old_names(const fs::path& subfolder) {
  std::vector<std::string> names;
  if (!fs::exists(subfolder / kOldNames)) return names;
  std::istringstream lines(bytes_in(subfolder / kOldNames));
  for (std::string name; std::getline(lines, name);) {
    const bool is_name = name.find_first_of(std::string("/\0", 2)) == std::string::npos &&
                         name.find_first_not_of('.') != std::string::npos;
    if (is_name) names.push_back(name);
  }
  return names;
}

bool is_committed(const fs::path& folder) {
  std::error_code absent;
  const fs::path stored = Replacement::stored_in(folder);
  return is_subfolder(stored) && fs::exists(stored / kOldNames, absent);
}

void settle(const fs::path& folder) try {
  const fs::path moving = Replacement::moving_in(folder);
  if (is_committed(folder)) {
    const fs::path stored = Replacement::stored_in(folder);
    for (const std::string& name : old_names(stored)) fs::remove_all(folder / name);
    fs::rename(stored, moving);
  }
  if (!is_subfolder(moving)) return;
  std::vector<std::string> order = old_names(moving);
  for (const fs::path& file : fs::directory_iterator(moving)) {
    if (std::count(order.begin(), order.end(), file.filename()) == 0)
      order.push_back(file.filename());
  }
  for (auto name = order.rbegin(); name != order.rend(); ++name) {
    if (*name != kOldNames && fs::exists(moving / *name))
      fs::rename(moving / *name, folder / *name);
  }
  fs::remove_all(moving);
} catch (const fs::filesystem_error& error) {
  fail("cannot move the files of a save into their place in '{}': {}", folder.string(),
       error.code().message());
}

}  // namespace

void write_missing(const fs::path& folder, const Files& files) {
  made(folder);
  for (const auto& [name, bytes] : files) {
    const fs::path path = folder / name;
    made(path.parent_path());
    if (std::error_code absent; !fs::exists(path, absent)) save_bytes(bytes, path);
  }
}

Files read_files(const fs::path& folder, const std::vector<std::string>& names) try {
  Files files;
  for (const std::string& name : names) {
    if (fs::is_directory(folder / name)) {
      for (const fs::directory_entry& file : fs::directory_iterator(folder / name)) {
        if (file.is_regular_file()) files[name / file.path().filename()] = bytes_in(file);
      }
    } else if (fs::exists(folder / name)) {
      files[name] = bytes_in(folder / name);
    }
  }
  return files;
} catch (const fs::filesystem_error& error) {
  fail("cannot open {}: {}", error.path1().string(), error.code().message());
}

fs::path Replacement::stored_in(const fs::path& folder) { return folder / "new-model.partial"; }
fs::path Replacement::moving_in(const fs::path& folder) { return folder / "new-model.moving"; }

Replacement::Replacement(const fs::path& folder, const std::vector<std::string>& old)
    : folder_(made(folder)), turn_(folder / "new-model", ".shardgrad-lock") {
  settle(folder_);
  if (!old.empty() && is_subfolder(stored_in(folder_))) commit(old);
  std::error_code ignored;
  fs::remove_all(stored_in(folder_), ignored);
}

Replacement::~Replacement() {
  std::error_code ignored;
  if (!is_committed(folder_)) fs::remove_all(stored_in(folder_), ignored);
}

void Replacement::begin(const Files& files) const {
  std::error_code ignored;
  fs::permissions(made(stored_in(folder_)), fs::perms::group_all | fs::perms::others_all,
                  fs::perm_options::remove, ignored);
  write_missing(stored_in(folder_), files);
}

void Replacement::commit(const std::vector<std::string>& old) const {
  const fs::path stored = stored_in(folder_);
  std::error_code absent;
  const auto is_there = [&](const std::string& name) {
    return fs::is_regular_file(folder_ / name, absent);
  };
  const auto first = std::find_if(old.begin(), old.end(), is_there);
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(stored, absent)) {
    const std::string name = file.path().lexically_relative(stored);
    if (file.is_directory() || first == old.end()) continue;
    copy_access(folder_ / (is_there(name) ? name : *first), file.path());
  }
  save_bytes(fmt::to_string(fmt::join(old, "\n")), stored / kOldNames);
  copy_access(folder_, stored);
  settle(folder_);
}

void Replacement::finish(const fs::path& folder) {
  if (is_committed(folder) || is_subfolder(moving_in(folder))) const Replacement settled(folder);
}

}  // namespace shardgrad::detail
