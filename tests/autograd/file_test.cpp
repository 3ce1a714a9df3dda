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
