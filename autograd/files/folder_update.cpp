#include "shardgrad/autograd/folder_update.h"

#include <algorithm>
#include <filesystem>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include "shardgrad/autograd/files/file.h"
#include "shardgrad/autograd/save.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

namespace fs = std::filesystem;

/// Lists the old names, one on each line. Writing it is what commits.
constexpr const char* kOldNames = "shardgrad-replaces";

/// Where the new files are once the old ones have gone.
fs::path moving_in(const fs::path& folder) { return folder / "new-model.moving"; }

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

bool is_name(const std::string& name) {
  return name.find_first_of(std::string("/\n\0", 3)) == std::string::npos &&
         name.find_first_not_of('.') != std::string::npos;
}

std::vector<std::string> old_names(const fs::path& subfolder) {
  std::vector<std::string> names;
  if (!fs::exists(subfolder / kOldNames)) return names;
  std::istringstream lines(InputFile(subfolder / kOldNames).read_all());
  for (std::string name; std::getline(lines, name);) {
    if (is_name(name)) names.push_back(name);
  }
  return names;
}

bool is_committed(const fs::path& folder) {
  std::error_code absent;
  const fs::path stored = FolderUpdate::staging(folder);
  return is_subfolder(stored) && fs::exists(stored / kOldNames, absent);
}

/// A subfolder's other files stay.
void move_in(const fs::path& from, const fs::path& to) {
  if (is_subfolder(from) && is_subfolder(to)) {
    for (const fs::path& file : fs::directory_iterator(from)) move_in(file, to / file.filename());
    return;
  }
  if (is_subfolder(from)) fs::remove(to);
  fs::rename(from, to);
}

void settle(const fs::path& folder) try {
  const fs::path moving = moving_in(folder);
  if (is_committed(folder)) {
    const fs::path stored = FolderUpdate::staging(folder);
    for (const std::string& name : old_names(stored)) fs::remove_all(folder / name);
    fs::rename(stored, moving);
  }
  if (!is_subfolder(moving)) return;
  std::vector<std::string> order = old_names(moving);
  for (const fs::path& file : fs::directory_iterator(moving)) {
    if (std::count(order.begin(), order.end(), file.filename()) == 0) {
      order.push_back(file.filename());
    }
  }
  for (auto name = order.rbegin(); name != order.rend(); ++name) {
    if (*name != kOldNames && fs::exists(moving / *name)) move_in(moving / *name, folder / *name);
  }
  fs::remove_all(moving);
} catch (const fs::filesystem_error& error) {
  fail("cannot move the files of a save into their place in '{}': {}", folder.string(),
       error.code().message());
}

}  // namespace

FolderUpdate::FolderUpdate(const std::string& folder)
    : folder_(made(folder)),
      turn_(std::make_unique<LockedFile>(fs::path(folder) / "new-model", ".shardgrad-lock")) {
  settle(folder_);
}

FolderUpdate::~FolderUpdate() {
  std::error_code ignored;
  if (!is_committed(folder_)) fs::remove_all(staging(folder_), ignored);
}

std::string FolderUpdate::staging(const std::string& folder) {
  return fs::path(folder) / "new-model.partial";
}

void FolderUpdate::begin(const std::map<std::string, std::string>& files) {
  const fs::path staged = staging(folder_);
  std::error_code ignored;
  fs::remove_all(staged, ignored);
  fs::permissions(made(staged), fs::perms::group_all | fs::perms::others_all,
                  fs::perm_options::remove, ignored);
  for (const auto& [name, bytes] : files) {
    made((staged / name).parent_path());
    save_bytes(bytes, staged / name);
  }
  begun_ = true;
}

void FolderUpdate::commit(const std::vector<std::string>& old) const {
  const fs::path folder = folder_;
  const fs::path staged = staging(folder_);
  if (!begun_ || !is_subfolder(staged)) {
    fail("FolderUpdate: nothing is staged in '{}'; call begin first", folder_);
  }
  for (const std::string& name : old) {
    if (!is_name(name)) fail("FolderUpdate: '{}' is not the name of a file in '{}'", name, folder_);
  }
  std::error_code absent;
  const auto is_there = [&](const std::string& name) {
    return fs::is_regular_file(folder / name, absent);
  };
  const auto first = std::find_if(old.begin(), old.end(), is_there);
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(staged, absent)) {
    const std::string name = file.path().lexically_relative(staged);
    if (file.is_directory()) continue;
    if (is_subfolder(folder / name)) {
      fail("cannot replace '{}/{}', which is a folder", folder_, name);
    }
    copy_access(folder / (is_there(name) || first == old.end() ? name : *first), file.path());
  }
  save_bytes(fmt::to_string(fmt::join(old, "\n")), staged / kOldNames);
  copy_access(folder, staged);
  settle(folder);
}

void FolderUpdate::finish(const std::string& folder) {
  if (is_committed(folder) || is_subfolder(moving_in(folder))) const FolderUpdate settled(folder);
}

}  // namespace shardgrad
