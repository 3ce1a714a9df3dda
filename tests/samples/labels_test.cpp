// Label files, and the tenth of them that is held out.

#include <fmt/format.h>

#include "tests/support/scratch.h"
#include "tests/support/testing.h"
#include "text/labelled.h"
#include "trainers/hold_out.h"

namespace {

using samples::Doubtful;
using Strings = std::vector<std::string>;
using Numbers = std::vector<std::int64_t>;

samples::LabelledTexts read(const std::string& saved, Doubtful doubtful = Doubtful::Refuse) {
  return samples::read_labelled(testing::Scratch().write("t", saved), doubtful);
}

/// So many rows of each label, one label after the other.
std::string rows_of(const std::vector<std::pair<std::string, int>>& counts) {
  std::string rows;
  for (const auto& [label, count] : counts) {
    for (int i = 0; i < count; ++i) rows += fmt::format("{}\ttext {}\n", label, i);
  }
  return rows;
}

/// The places that are held out of `count` examples.
Numbers held_of(int count, int (*label_at)(int)) {
  Numbers labels, places;
  for (int i = 0; i < count; ++i) labels.push_back(label_at(i));
  const std::vector<bool> held = held_out(labels, samples::fair_hold_out(labels));
  for (int i = 0; i < count; ++i) {
    if (held[i]) places.push_back(i);
  }
  return places;
}

}  // namespace

TEST_CASE("every separator and layout gives the same examples") {
  const std::string saved = GENERATE(
      as<std::string>(), "up\tx, y\ndown\t5\" z\nup\tp; q\n",
      "up,\"x, y\"\ndown,\"5\"\" z\"\nup,p; q\n", "up;x, y\ndown;5\" z\nup;\"p; q\"",
      "up|x, y\ndown|5\" z\nup|p; q\n",
      "\ufeffTEXT ,Label,\r\n\"x, y\",up,\r\n,,\r\n\"5\"\" z\", \"down\",\r\np; q,up,\r\n",
      "sep=;\nNotes, March;\n# from: here\n\nClass;Review\nup;x, y\ndown;5\" z\nup;\"p; q\"\n",
      ",comment,category,text,label\n0,a,b,\"x, y\",up\n1,,,5\" z,down\n2,a,b,p; q,up\n",
      "Notes\ntweet\tlabel\nx, y\tup\n5\" z\tdown\ntweet\tlabel\np; q\tup\n",
      R"({"text": "x, y", "label": "up", "tags": []}

         {"Label": "down", "Text": " 5\" z"}
         {"label": "up", "text": "p; q"})");
  INFO(saved);
  const samples::LabelledTexts data = read(saved);
  CHECK(data.classes == Strings{"down", "up"});
  CHECK(data.texts == Strings{"x, y", "5\" z", "p; q"});
  CHECK(data.labels == Numbers{1, 0, 1});
}

TEST_CASE("a quoted cell may have several lines, and stray quotes hide no row") {
  CHECK(read("label,text\r\n1,\"a\r\n\r\nb, c\"\r\n0,d\r\n").texts == Strings{"a\n\nb, c", "d"});
  CHECK(read("1\t\"a\nb\"\n0\t\"c\td\"\n").texts == Strings{"a\nb", "c\td"});
  CHECK(read("1\t\"a\n0\tb\n1\tc\"\n0\t\"d\" e\n1\t\"").texts ==
        Strings{"\"a", "b", "c\"", "\"d\" e", "\""});
  CHECK(read("1\t\"\n0\tb\"\n").texts == Strings{"\"", "b\""});
  CHECK(read("\"1\"\ta \"b\"\n\"0\"\tc").classes == Strings{"0", "1"});
  CHECK_ERROR(read("label,text\n1,\"a\nb\"\n0,\n"), "line 4: the text is missing");
}

TEST_CASE("an example is not taken for a header") {
  CHECK(read("comment\ta\nquestion\tb\ncomment\tc\n").texts == Strings{"a", "b", "c"});
  CHECK(read("1\tcheck size, label, text\n0\tb\n").texts.size() == 2);
}

TEST_CASE("a row that could be read in two ways gets its line and cause") {
  CHECK_ERROR(read("label,text\n1,a, b\n"), "line 2: there are 3 columns, not 2; put a text");
  CHECK_ERROR(read("label,text,note\n1,a,\n0,b, c,\n"), "line 3: there are 4 columns, not 3");
  CHECK_ERROR(read("label;text\n1;a\n0,b\n"), "line 3: there is no ';' in '0,b'");
  CHECK_ERROR(read("1\ta\nlabel\ttext\n1\tb\n0\tc\n"), "line 2: this header has rows above it");
  CHECK_ERROR(read("{\"text\": \"a\"}"), "line 1: there is no key 'label'");
  CHECK_ERROR(read("text\na\nb\n"), "has only one column");

  CHECK_ERROR(read("// mine\n{\"text\": \"a\"}"), "line 1 is not valid JSON");
  CHECK_ERROR(read("[\n{\"text\": \"a\"}]"), "is a JSON array");
  const std::string first = "{\"label\": 1, \"text\": \"a\"}\n";
  CHECK_ERROR(read(first + R"({"label": null, "text": "b"})"), "line 2: the label is missing");
  CHECK_ERROR(read(first + R"({"label": [0], "text": "b"})"), "line 2: 'label' is an array");
  CHECK_ERROR(read(first + R"({"label": 0, "te)"), "line 2 is not valid JSON");
}

TEST_CASE("ids and open quotes are refused, unless they are trusted") {
  const std::string ids = "id\ttext\nr0\ta\nr1\tb\nr2\tc\nr3\td\nr4\te\n";
  CHECK_ERROR(read(ids), "rows with such a label: 5 of 5");
  CHECK_ERROR(read("a\t0\nb\t1\nc\t0\nd\t1\ne\t0\n"), "is on no other line");
  CHECK(read(ids, Doubtful::Trust).classes.size() == 5);
  CHECK_ERROR(read("id,label\n1,a\n2,b\n3,a\n4,b\n5,a\n"),
              "seems to have no texts, only ids such as '1'");
  CHECK_ERROR(read("a,x1.png\nb,x2.png\na,x3.png\nb,x4.png\na,last.png\n"), "no texts");

  const std::string open = "label,text\na,one\nb,\"two\na,three\nb,four\"\na,five\nb,six\n";
  CHECK_ERROR(read(open), "line 3: this text takes in 2 more lines");
  CHECK(read(open, Doubtful::Trust).texts.size() == 4);
  CHECK(read(rows_of({{"0", 16}, {"-1", 1}, {"1", 16}}), Doubtful::Trust).classes ==
        Strings{"-1", "0", "1"});
}

TEST_CASE("a class may be rare") {
  CHECK(read(rows_of({{"1", 30}, {"0", 60}, {"-1", 10}})).classes == Strings{"-1", "0", "1"});
  CHECK(read(rows_of({{"1", 40}, {"-1", 2}})).classes == Strings{"-1", "1"});
  CHECK(read(rows_of({{"1", 20}, {"0", 20}, {"-1", 3}, {"-2", 1}})).classes.size() == 4);
  CHECK(read(rows_of({{"EU", 9}, {"none", 7}, {"AS", 9}, {"OC", 1}})).classes.size() == 4);
}

TEST_CASE("every tenth example is held out, unless that is unfair to a class") {
  CHECK(held_of(30, [](int i) { return i % 3; }) == Numbers{9, 19, 29});
  CHECK(held_of(36, [](int i) { return i % 2; }) == Numbers{8, 9, 28, 29});
  CHECK(held_of(25, [](int i) { return i % 5; }) == Numbers{20, 21, 22, 23, 24});
  // The only example of a class is trained on.
  CHECK(held_of(20, [](int i) { return i == 9 ? 1 : 0; }) == Numbers{4, 15});
  CHECK(held_of(9, [](int i) { return i % 2; }).empty());
}
