#include "job/limits.h"
#include "tests/support/scratch.h"
#include "tests/support/testing.h"
#include "text/labelled.h"
#include "text/plumbing.h"
#include "text/text_pieces.h"

namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::Scratch;

template <class Char>
std::string bytes_of(const std::basic_string<Char>& text, bool big_endian) {
  std::string bytes;
  for (const Char unit : text) {
    for (std::size_t i = 0; i < sizeof unit; ++i) {
      bytes += static_cast<char>(unit >> 8 * (big_endian ? sizeof unit - 1 - i : i));
    }
  }
  return bytes;
}

std::string in_pieces(const std::string& path, std::size_t size,
                      samples::Foreign foreign = samples::Foreign::Refuse) {
  std::string text;
  samples::read_in_pieces(
      path, foreign, [&](std::string_view piece) { text += piece; }, size);
  return text;
}

}  // namespace

TEST_CASE("a text reads the same however it was saved") {
  const Scratch folder;
  const std::string clean = "café 😀\n\nend\n";
  for (const std::string& saved :
       {clean, "\ufeff" + clean, "café 😀\r\n\r\nend\r\n"s, "café 😀\r\rend\r"s, "café 😀\r\r\n\nend"s,
        bytes_of(u"\ufeffcafé 😀\r\n\r\nend"s, false), bytes_of(u"\ufeffcafé 😀\n\nend"s, true),
        bytes_of(u"café 😀\n\nend\n"s, false), bytes_of(U"\ufeffcafé 😀\n\nend"s, false)}) {
    CHECK(samples::read_text(folder.write("t", saved)) == clean);
  }
}

TEST_CASE("UTF-16 needs no mark in any script, and single bytes are never taken for it") {
  const Scratch folder;
  for (const bool big_endian : {false, true}) {
    const std::string saved = bytes_of(u"Достопримечательности\r\nгорода\r\n"s, big_endian);
    CHECK(samples::read_text(folder.write("t", saved)) == "Достопримечательности\nгорода\n");
  }
  std::string table;
  for (int row = 0; row < 300; ++row) table += std::to_string(row * 37) + "\t21.5\xb0\t4\xb5\n";
  CHECK(samples::read_text(folder.write("t", table), samples::Foreign::Keep) == table);
}

TEST_CASE("a file that is not text gets its line and cause") {
  const Scratch folder;
  const auto read = [&](const std::string& bytes) {
    return samples::read_text(folder.write("t", bytes));
  };
  CHECK_ERROR(read("one\r\ncaf\xe9\r\n"), "line 2: the byte 0xe9 is not UTF-8");
  CHECK(samples::read_text(folder / "t", samples::Foreign::Keep) == "one\ncaf\xe9\n");
  CHECK_ERROR(read(bytes_of(u"\ufeffa\nb\nc"s, false) + "x"),
              "line 3: the file is UTF-16LE, but is cut short");
  CHECK_ERROR(read("a first line that is fine\nand then \0"s), "line 2: there is a zero byte");
  CHECK_ERROR(read("\x1f\x8b..."), "gzip");
  CHECK_ERROR(samples::read_text(folder / "absent"), "No such file");
  CHECK_ERROR(samples::read_text(folder.path()), "Is a directory");
  CHECK_ERROR(samples::read_text("/dev/zero"), "is a device");
  fs::resize_file(folder / "t", static_cast<std::uintmax_t>(samples::host_memory() / 4));
  CHECK_ERROR(samples::read_text(folder / "t"), "the limit of a fifth of this host's memory");
}

TEST_CASE("a text in pieces is the whole text, wherever the pieces end") {
  const Scratch folder;
  const std::size_t size = GENERATE(3, 4, 5, 7, 1000);
  std::string body;
  for (int i = 0; i < 400; ++i) body += "café\r\n😀\r\r\n\r你\r\r\r\n" + std::string(i % 5, 'x');
  for (const std::string& saved :
       {body, "\ufeff\ufeff" + body + "\r", body + "\x1a", body + "\r\x1a", body + "😀",
        bytes_of(u"\ufeff" + std::u16string(3000, u'é'), false), std::string(4096, 'x')}) {
    const std::string path = folder.write("t", saved);
    CHECK((in_pieces(path, size) == samples::read_text(path)));
  }
  for (const std::string& damage : {"\xe9 "s, "\0"s, "\xf0\x9f"s, "\x80\x80\x80\x80\x80"s}) {
    const std::string path = folder.write("t", body + damage);
    CHECK_ERROR(in_pieces(path, size), testing::error_of([&] { samples::read_text(path); }));
    CHECK_ERROR(in_pieces(path, size), "line 2001");
  }
  CHECK((in_pieces(folder / "t", size, samples::Foreign::Keep) ==
         samples::read_text(folder / "t", samples::Foreign::Keep)));
}

TEST_CASE("labelled texts read the same however they were saved") {
  const Scratch folder;
  for (const std::string& saved : {"10\tgood\n9\ta \"bad\" one\n"s,
                                   "\ufefflabel\ttext\r\n\r\n10\tgood\r\n\t\r\n9\ta \"bad\" one"s,
                                   " 10.0 \t good \t\n\"9\"\t\"a \"\"bad\"\" one\"\n"s,
                                   "y\tText\n10\tgood\ny\tText\n９\ta \"bad\" one\n"s,
                                   "id\tsentence\tlabel\n1\tgood\t10\n2\ta \"bad\" one\t9\n"s,
                                   bytes_of(u"\ufeff10\tgood\r\n9\ta \"bad\" one\r\n"s, false)}) {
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
      {"1\ta\nn/a\tb\n", "line 2: the label 'n/a' is not written like '1' of line 1"},
      {"yes\ta\nyes\tb\nYes\tc\n", "line 3: the label 'Yes' is not written like 'yes'"},
      {"v1\tv2\nham\ta\nspam\tb\n", "line 1: the label 'v1' is on no other line"},
      {"label\ttext\n", "has no lines"},
  };
  for (const auto& item : cases) {
    CHECK_ERROR(samples::read_labelled(folder.write("t", item.first)), item.second);
  }
}
