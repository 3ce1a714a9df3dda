// A file that several processes write.

#include "shardgrad/autograd/files/file.h"

#include "tests/support/scratch.h"

using namespace sg::detail;
using testing::Scratch;

namespace {

void write_as_guest(const std::string& path, const Invitation& invitation, int guest) {
  GuestFile file(path, invitation, guest);
  REQUIRE(file.admitted());
  const char letter = static_cast<char>('a' + guest);
  file.write(guest, std::as_bytes(std::span(&letter, 1)));
  file.finish();
}

}  // namespace

TEST_CASE("a file has its guests' bytes, and no trace of their invitation") {
  const Scratch folder;
  AtomicFile file(folder / "f");
  const Invitation invitation = file.invite(2, 2);
  CHECK(!GuestFile(folder / "f", {2, 2, invitation.password + 1}, 0).admitted());
  write_as_guest(folder / "f", invitation, 1);
  CHECK(!file.has_receipts());
  write_as_guest(folder / "f", invitation, 0);
  CHECK(file.has_receipts());
  file.commit();
  CHECK(folder.read("f") == "ab");
}

TEST_CASE("a guest that writes to a copy of the file leaves no receipt") {
  const Scratch folder;
  AtomicFile file(folder / "f");
  const Invitation invitation = file.invite(2, 2);
  std::filesystem::copy(folder / "f.partial", folder / "copy.partial");
  write_as_guest(folder / "f", invitation, 0);
  write_as_guest(folder / "copy", invitation, 1);
  CHECK(!file.has_receipts());
}

TEST_CASE("a save keeps a checkpoint's permissions, in one file or several") {
  namespace fs = std::filesystem;
  const Scratch folder;
  const sg::Parameters tensors{{"a", sg::ones(10)}, {"b", sg::ones(10)}};
  const auto mode = static_cast<fs::perms>(GENERATE(0600, 0440, 0664));
  sg::save(tensors, folder / "m");
  fs::permissions(folder / "m", mode);
  for (const std::size_t most : {1000, 80, 80, 1000}) {
    sg::save(tensors, folder / "m", {.max_file_bytes = most});
    for (const std::string& name : folder.names()) {
      CHECK(fs::status(folder / name).permissions() == mode);
    }
  }
  const AtomicFile unfinished(folder / "m");
  CHECK(fs::status(folder / "m.partial").permissions() == static_cast<fs::perms>(0600));
}
