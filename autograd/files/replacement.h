#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "shardgrad/autograd/files/file.h"

/// Replacing files that belong together, such as weights and their configuration. No one rename can
/// do that, so the new ones are first stored whole in a subfolder. From then on, whoever next reads
/// or writes the folder finishes the move, if a kill has interrupted it.
namespace shardgrad::detail {

/// Small files by name, with their bytes. A name may start with one subfolder.
using Files = std::map<std::string, std::string>;

/// Makes the folder, and writes each of the files that it lacks.
void write_missing(const std::filesystem::path& folder, const Files& files);
/// Those of these files that are there. A subfolder's name stands for the files in it.
Files read_files(const std::filesystem::path& folder, const std::vector<std::string>& names);

/// One process's turn to write such files.
class Replacement : Immovable {
 public:
  /// Makes the folder, waits for its turn, and clears up after the last writer. If `old` has names,
  /// what that writer stored is known to be whole, and is committed in their place.
  explicit Replacement(const std::filesystem::path& folder,
                       const std::vector<std::string>& old = {});
  /// Removes what was stored and not committed.
  ~Replacement();

  /// Where the new files are stored, and where they are once the old ones have gone.
  static std::filesystem::path stored_in(const std::filesystem::path& folder);
  static std::filesystem::path moving_in(const std::filesystem::path& folder);

  /// Makes the first of those subfolders, with these files.
  void begin(const Files& files) const;
  /// Puts what is stored in the place of all the `old` names. They go in that order, and new files
  /// come in the opposite one, so list first those without which nothing loads.
  void commit(const std::vector<std::string>& old) const;

  /// For a reader: finishes any replacement that was committed.
  static void finish(const std::filesystem::path& folder);

 private:
  std::filesystem::path folder_;
  LockedFile turn_;
};

}  // namespace shardgrad::detail
