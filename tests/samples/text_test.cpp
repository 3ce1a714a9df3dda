#include "tests/support/scratch.h"
#include "tests/support/testing.h"
#include "text/labelled.h"

namespace {

namespace fs = std::filesystem;

using namespace std::string_literals;
using testing::Scratch;

}  // namespace

TEST_CASE("a label file past the limit is refused before it is read") {
  const Scratch folder;
  fs::resize_file(folder.write("t", ""), sg::memory_capacity(sg::Device::cpu()) / 4);
  CHECK_ERROR(samples::read_labelled(folder / "t"), "the limit of a fifth of this host's memory");
}

TEST_CASE("labelled texts read the same however they were saved") {
  const Scratch folder;
  for (const std::string& saved : {"10\tgood\n9\ta \"bad\" one\n"s,
                                   "\ufefflabel\ttext\r\n\r\n10\tgood\r\n\t\r\n9\ta \"bad\" one"s,
                                   " 10.0 \t good \t\n\"9\"\t\"a \"\"bad\"\" one\"\n"s,
                                   "y\tText\n10\tgood\ny\tText\n９\ta \"bad\" one\n"s,
                                   "id\tsentence\tlabel\n1\tgood\t10\n2\ta \"bad\" one\t9\n"s}) {
    const samples::LabelledTexts data = samples::read_labelled(folder.write("t", saved));
    INFO(saved);
    CHECK(data.classes == std::vector{"9"s, "10"s});
    CHECK(data.texts == std::vector{"good"s, "a \"bad\" one"s});
    CHECK(data.labels == std::vector<std::int64_t>{1, 0});
  }
  CHECK(samples::read_labelled(folder.write("t", "spam\ta\nham\tb\nspam\tc")).labels ==
        std::vector<std::int64_t>{1, 0, 1});
}

TEST_CASE("a doubtful line of labelled text gets its number and cause") {
  const Scratch folder;
  const std::vector<std::pair<const char*, const char*>> cases{
      {"1\ta\n\n0,b\n", "line 3: there is no tab in '0,b'"},
      {"1\ta\n\tb\n", "line 2: the label is missing"},
      {"1\ta\n0\t\n", "line 2: the text is missing"},
      {"7\t1\ta\n", "line 1: there are 3 columns"},
      {"1\ta\nTotal\tb\n", "line 2: the label 'Total' is not written like '1' of line 1"},
      {"yes\ta\nyes\tb\nYes\tc\n", "line 3: the label 'Yes' is not written like 'yes'"},
      {"v1\tv2\nham\ta\nspam\tb\n", "line 1: the label 'v1' is on no other line"},
      {"label\ttext\n", "has no lines"},
  };
  for (const auto& item : cases) {
    CHECK_ERROR(samples::read_labelled(folder.write("t", item.first)), item.second);
  }
}
