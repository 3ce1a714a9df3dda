#include <sys/resource.h>

#include <array>
#include <bit>
#include <cmath>
#include <csignal>
#include <thread>

#include "tests/support/scratch.h"
#include "tests/support/testing.h"

namespace {

using namespace std::string_literals;
using Names = std::set<std::string>;
using testing::Scratch;

std::string file_of(const std::string& header, const std::string& data = "") {
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
  return std::string(length.begin(), length.end()) + header + data;
}

std::string entry(const char* name, const char* dtype, const char* shape, const char* offsets) {
  return "\""s + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape +
         R"(,"data_offsets":)" + offsets + "}";
}

sg::Parameters three_of(double value) {
  const auto one = [&] { return sg::full(50, value); };
  return {{"a", one()}, {"b", one()}, {"c", one()}};
}

/// The one value of a checkpoint of `three_of`.
float value_in(const std::string& path) {
  const sg::Parameters loaded = three_of(-1);
  sg::load(loaded, path);
  const sg::Tensor all = sg::cat(loaded.tensors());
  REQUIRE(all.amin().item<float>() == all.amax().item<float>());
  return all.amin().item<float>();
}

/// Makes writes past `bytes` fail, as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

}  // namespace

TEST_CASE("save writes the safetensors format") {
  const Scratch folder;
  sg::save({{"w", sg::from_vector<float>({1, -2}, {2, 1})}}, folder / "m",
           {.metadata = {{"k", "v"}}});
  std::string header = R"({"__metadata__":{"format":"pt","k":"v","shardgrad_format":"1"},)"
                       R"("w":{"data_offsets":[0,8],"dtype":"F32","shape":[2,1]}})";
  header.resize(120, ' ');
  CHECK(folder.read("m") == file_of(header, "\0\0\x80\x3f\0\0\0\xc0"s));
  CHECK(sg::read_header(folder / "m").metadata.at("k") == "v");
  CHECK(sg::read_header(folder / "m").shapes.at("w") == std::vector<std::int64_t>{2, 1});
  CHECK(folder.names() == Names{"m"});
}

TEST_CASE("load gives back every type, shape and view") {
  const Scratch folder;
  const sg::Parameters saved{{"long", sg::randn(600'001, {.dtype = sg::DType::Float64})},
                             {"half", sg::randn({3, 5}).to(sg::DType::BFloat16)},
                             {"turned", sg::randn({3, 5}).t()},
                             {"count", sg::full({}, std::int64_t{1} << 60)},
                             {"flags", sg::randn(9) > 0},
                             {"empty", sg::zeros({0, 4})}};
  sg::save(saved, folder / "m");
  sg::Parameters loaded;
  for (const auto& [name, tensor] : saved) {
    loaded.add(name, name == "half" ? sg::zeros_like(tensor.t()).t() : sg::zeros_like(tensor));
  }
  sg::load(loaded, folder / "m");
  const sg::Parameters read = sg::read_tensors(folder / "m");
  CHECK(testing::distance(read, saved) == 0);
  for (const auto& [name, tensor] : saved) {
    INFO(name);
    CHECK(read[name].dtype() == tensor.dtype());
    CHECK((loaded[name] != tensor).sum().item<int>() == 0);
  }
}

TEST_CASE("load overwrites a new parameter, and makes older graphs stale") {
  const Scratch folder;
  sg::save({{"w", sg::full(2, 3.0)}}, folder / "m");
  const sg::Tensor w = sg::nn::init::normal_(sg::nn::parameter(2));
  const sg::Tensor before = (w * w).sum();
  sg::load({{"w", w}}, folder / "m");
  CHECK(w.to_vector<float>() == std::vector<float>{3, 3});
  CHECK_ERROR(before.backward(), "was written after the op ran");
}

TEST_CASE("floating types convert to the nearest value") {
  const Scratch folder;
  const auto through = [&](sg::Precision precision, const std::vector<double>& values) {
    const sg::Tensor x = sg::from_vector(values);
    sg::save({{"x", x}}, folder / "m", {.precision = precision});
    sg::load({{"x", x}}, folder / "m");
    return x.to_vector<double>();
  };
  using Values = std::vector<double>;
  CHECK(through(sg::Precision::Float16,
                {1 + 0x1p-11, 1 + 0x3p-11, -65519, 0x1p-25, 0x3p-25, 2047.5}) ==
        Values{1, 1 + 0x1p-9, -65504, 0, 0x1p-23, 2048});
  CHECK(through(sg::Precision::BFloat16, {1 + 0x1p-8, 1 + 0x3p-8}) == Values{1, 1 + 0x1p-6});
  CHECK(through(sg::Precision::Float32, {0.1, -INFINITY}) == Values{0.1F, -INFINITY});
  CHECK(std::isnan(through(sg::Precision::Float16, {NAN})[0]));
  CHECK_ERROR(through(sg::Precision::Float16, {65520}),
              "'x' holds 65520, which is too large for F16");

  std::string halves;  // Every one from 0 to infinity.
  for (int bits = 0; bits <= 0x7c00; ++bits) {
    halves += {static_cast<char>(bits), static_cast<char>(bits >> 8)};
  }
  const sg::Parameters all{{"x", sg::zeros(0x7c01)}};
  sg::load(all, folder.write(
                    "h", file_of("{" + entry("x", "F16", "[31745]", "[0,63490]") + "}", halves)));
  CHECK(all["x"][0x3555].item<float>() == 0x1.554p-2F);
  CHECK(sg::read_tensors(folder / "h")["x"].dtype() == sg::DType::Float32);
  sg::save(all, folder / "h", {.precision = sg::Precision::Float16});
  CHECK(folder.read("h").ends_with(halves));
}

TEST_CASE("a load that fails lists every cause and changes nothing") {
  const Scratch folder;
  sg::save({{"fits", sg::ones(2)},
            {"extra", sg::ones(1)},
            {"shape", sg::ones({2, 3})},
            {"type", sg::arange(2)}},
           folder / "m");
  const sg::Parameters model{{"fits", sg::zeros(2)},
                             {"absent", sg::zeros(1)},
                             {"shape", sg::zeros({3, 2})},
                             {"type", sg::zeros(2, {.dtype = sg::DType::Float32})}};
  CHECK_ERROR(sg::load(model, folder / "m"),
              "1 missing: 'absent'\n  1 unexpected: 'extra'\n"
              "  1 misshapen: 'shape' is [2, 3] in the file and [3, 2] here\n"
              "  1 of a type that does not convert: 'type' is I64 in the file and float32 here");
  CHECK_ERROR(sg::load(model, folder / "m", {.strict = false}), "misshapen");

  sg::save({{"fits", sg::ones(2)}, {"type", sg::from_vector<double>({1, 1e300})}}, folder / "big");
  CHECK_ERROR(sg::load(model, folder / "big", {.strict = false}), "too large for F32");
  CHECK(model["fits"].sum().item<float>() == 0);
}

TEST_CASE("load renames, passes over, and reports when it is not strict") {
  const Scratch folder;
  sg::save({{"old.w", sg::ones(1)}, {"old.extra", sg::ones(1)}, {"skip", sg::ones(1)}},
           folder / "m");
  const sg::Parameters model{{"w", sg::zeros(1)}, {"head", sg::zeros(1)}};
  const auto rename = [](const std::string& name) { return name.substr(4); };
  const sg::LoadReport report = sg::load(model, folder / "m", {.strict = false, .rename = rename});
  CHECK(report.missing_keys == std::vector{"head"s});
  CHECK(report.unexpected_keys == std::vector{"old.extra"s});
  CHECK(sg::cat(model.tensors()).to_vector<float>() == std::vector<float>{1, 0});
  CHECK_ERROR(sg::load(model, folder / "m", {.rename = [](const std::string&) { return "w"s; }}),
              "both stand for 'w'");
}

TEST_CASE("single and split checkpoints replace each other and leave nothing behind") {
  const Scratch folder;
  const std::string path = folder / "m.st";
  sg::save(three_of(1), path);
  sg::save(three_of(2), path, {.max_file_bytes = 800});
  CHECK(folder.names() == Names{"m.st.index.json", "m-00001-of-00002.st", "m-00002-of-00002.st"});
  CHECK(value_in(path) == 2);
  sg::save(three_of(3), path, {.max_file_bytes = 800});
  CHECK(folder.names() == Names{"m.st.index.json", "m-00001-of-00002b.st", "m-00002-of-00002b.st"});
  CHECK(value_in(path + ".index.json") == 3);
  sg::save(three_of(4), path, {.max_file_bytes = 1200});
  CHECK(folder.names() == Names{"m.st"});
  CHECK(value_in(path) == 4);
}

TEST_CASE("a save that runs out of room leaves the last checkpoint") {
  const Scratch folder;
  const sg::SaveOptions options{.max_file_bytes = GENERATE(400U, 100'000U)};
  sg::save(three_of(1), folder / "m", options);
  const Names before = folder.names();
  sg::Parameters larger = three_of(2);
  larger.begin()[2].second = sg::ones(5000);
  const std::string message = testing::error_of([&] {
    const FileSizeLimit limit(10'000);
    sg::save(larger, folder / "m", options);
  });
  CHECK(message.starts_with("save: cannot write '" + folder.path()));
  CHECK(folder.names() == before);
  CHECK(value_in(folder / "m") == 1);
}

TEST_CASE("writers of one path take turns, and reuse what a killed one left") {
  const Scratch folder;
  folder.write("m.partial", std::string(5000, 'x'));
  const auto keep_saving = [&](double value) {
    for (int i = 0; i < 10; ++i) sg::save(three_of(value), folder / "m");
  };
  std::thread other(keep_saving, 1);
  keep_saving(2);
  other.join();
  const float last = value_in(folder / "m");
  CHECK((last == 1 || last == 2));
  CHECK(folder.names() == Names{"m"});
}

TEST_CASE("the reader takes all that the format allows") {
  const Scratch folder;
  CHECK(sg::read_header(folder.write("m", file_of("{}"))).shapes.empty());
  const std::string header = R"({"__metadata__":null,"x":{"note":{"shape":[null]},"dtype":"F32",)"
                             R"("shape":[],"data_offsets":[1,5]},)" +
                             entry("none", "F64", "[0,7]", "[1,1]") + "," +
                             entry("odd", "U8", "[1]", "[0,1]") + "} ";
  const sg::Parameters model{{"x", sg::zeros({})}};
  sg::load(model, folder.write("m", file_of(header, "?\0\0\x80\x3f"s)), {.strict = false});
  CHECK(model["x"].item<float>() == 1);
  CHECK_ERROR(sg::read_tensors(folder / "m"), "'odd' of '" + folder / "m" + "' is U8");
  folder.write("m", file_of("{" + entry("a", "BOOL", "[1,1,1,1,1,1,1,1,1]", "[0,1]") + "}", "\1"));
  CHECK_ERROR(sg::read_tensors(folder / "m"), "has 9 dimensions");
}

TEST_CASE("a damaged or mistaken file gets its cause") {
  const Scratch folder;
  const auto one = [](const char* dtype, const char* shape, const char* offsets, const char* data) {
    return file_of("{" + entry("a", dtype, shape, offsets) + "}", data);
  };
  const auto two = [](const char* second, const char* offsets) {
    return file_of(
        "{" + entry("a", "U8", "[2]", "[0,2]") + "," + entry(second, "U8", "[2]", offsets) + "}",
        "12345");
  };
  const std::vector<std::pair<std::string, const char*>> cases{
      {"", "it is empty"},
      {"abc", "truncated: it has only 3 bytes"},
      {file_of("{}").substr(0, 9), "truncated: its header takes 2 bytes"},
      {"\x01\xe1\xf5\x05\0\0\0\0{}"s, "100000001 bytes, and the format's limit is 100000000"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"},
      {"PK\x03\x04 and so on", "torch.save"},
      {"<!doctype html>", "web page"},
      {file_of("{\"a\":"), "not valid JSON"},
      {file_of("{}\0x"s), "not valid JSON, at byte 3"},
      {file_of("[]"), "not a JSON object"},
      {file_of(R"({"a":{"x":)" + std::string(100'000, '[')), "nested"},
      {file_of(R"({"a":{"dtype":"U8"}})"), "'a' lacks"},
      {file_of(R"({"__metadata__":{"n":1}})"), "strings to strings"},
      {file_of(R"({"__metadata__":{"shardgrad_format":"2"}})"), "format version 2"},
      {one("F32", "[1]", "[0,4]", "123"), "truncated: its tensors take 4 bytes, and only 3"},
      {one("F32", "[1]", "[0,4]", "12345"), "1 bytes after its last tensor"},
      {one("F32", "[2]", "[0,4]", "1234"), "'a' is F32 of shape [2], which takes 8 bytes"},
      {one("F33", "[1]", "[0,4]", "1234"), "unknown dtype 'F33'"},
      {one("F32", "[-1]", "[0,4]", "1234"), "invalid or repeated shape"},
      {one("F32", "[4294967296,4294967296]", "[0,0]", ""), "impossibly large"},
      {two("b", "[1,3]"), "'b' overlaps 'a'"},
      {two("b", "[3,5]"), "gap of 1 bytes before 'b'"},
      {two("a", "[2,4]"), "lists 'a' twice"},
  };
  for (const auto& item : cases) {
    CHECK_ERROR(sg::load({}, folder.write("m", item.first)), item.second);
  }
  CHECK_ERROR(sg::load({}, folder / "absent"), "No such file");
  CHECK_ERROR(sg::load({}, folder.path()), "is a folder");
  CHECK_ERROR(sg::save({}, folder.path()), "not a regular file");
  CHECK_ERROR(sg::save({}, folder / "absent/m"), "No such file");
}

TEST_CASE("an index must agree with its files") {
  const Scratch folder;
  sg::save(three_of(1), folder / "p");
  const auto open = [&](const std::string& map) {
    return sg::read_header(folder.write("m.index.json", R"({"weight_map":)" + map + "}"));
  };
  CHECK(open(R"({"a":"p","b":"p","c":"p"})").shapes.size() == 3);
  CHECK_ERROR(open(R"({"a":"p","b":"p"})"), "does not list 'c'");
  CHECK_ERROR(open(R"({"z":"p"})"), "puts 'z' in 'p', which does not hold it");
  CHECK_ERROR(open(R"({"a":"q"})"), "cannot open");
  CHECK_ERROR(open(R"({"a":"../p"})"), "in the same folder");
  CHECK_ERROR(open("3"), "no weight_map");
}
