#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace shardgrad {

namespace detail {
class LockedFile;
}

/// Replaces files that belong together, such as weights and their configuration, so that a kill
/// leaves all the old ones or all the new. One process makes it, and any may write the new files.
///
///     sg::FolderUpdate update("run");
///     update.begin({{"config.json", config}});
///     sg::save(model.state_dict(), sg::FolderUpdate::staging("run") + "/model.safetensors");
///     update.commit();
///
/// In a job, only rank 0 makes it, begins and commits, and a barrier follows `begin`. Call
/// `save_pretrained` on `staging` too: on the folder itself it would wait for this update.
///
/// No one rename can do that, so the new files are first stored in a subfolder. If a kill
/// interrupts their move, the next update finishes it, and so does `finish`.
class FolderUpdate {
 public:
  /// Makes the folder, and waits until no other process updates it.
  explicit FolderUpdate(const std::string& folder);
  /// Removes what was staged and not committed.
  ~FolderUpdate();
  FolderUpdate(const FolderUpdate&) = delete;
  FolderUpdate& operator=(const FolderUpdate&) = delete;

  /// The subfolder for the new files.
  static std::string staging(const std::string& folder);
  /// Makes it anew, with files of these names and bytes.
  void begin(const std::map<std::string, std::string>& files = {});
  /// In place of `begin`: takes what a killed process had staged, if you know that to be whole.
  void keep_staged() { begun_ = true; }
  /// Moves all that is staged into place, as private as what it replaces. The `old` names go first,
  /// in their order, and come back in the opposite one: start with those without which nothing
  /// loads.
  void commit(const std::vector<std::string>& old = {}) const;

  /// Finishes any update that was committed. Call it before you read the folder.
  static void finish(const std::string& folder);

 private:
  std::string folder_;
  bool begun_ = false;
  std::unique_ptr<detail::LockedFile> turn_;
};

}  // namespace shardgrad
