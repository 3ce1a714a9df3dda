
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <thread>

#include "tests/support/limit.h"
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

}  // namespace

TEST_CASE("save writes the safetensors format") {
  const Scratch folder;
  sg::save({{"w", sg::from_vector<float>({1, -2}, {2, 1})}}, folder / "m",
           {.metadata = {{"k", "v"}}});
  std::string header = R"({"__metadata__":{"format":"pt","k":"v",)"
                       R"("shardgrad_digest":"7726ba9d737d590fea4183f7fe3f5e5c",)"
                       R"("shardgrad_format":"1"},)"
                       R"("w":{"data_offsets":[0,8],"dtype":"F32","shape":[2,1]}})";
  header.resize(176, ' ');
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
    const testing::Limit limit(RLIMIT_FSIZE, 10'000);
    sg::save(larger, folder / "m", options);
  });
  CHECK(message.starts_with("save: cannot write '" + folder.path()));
  CHECK(folder.names() == before);
  CHECK(value_in(folder / "m") == 1);
}

TEST_CASE("writers of one path take turns, and reuse what a killed one left") {
  const Scratch folder;
  folder.write("m.partial", std::string(5000, 'x'));
  folder.write("m.shardgrad-lock", "");
  const auto keep_saving = [&](double value) {
    for (int i = 0; i <= 12; ++i) {
      sg::save(three_of(value), folder / "m", {.max_file_bytes = i % 3 == 0 ? 9000 : 400});
    }
  };
  std::thread other(keep_saving, 1);
  keep_saving(2);
  other.join();
  const float last = value_in(folder / "m");
  CHECK((last == 1 || last == 2));
  CHECK(folder.names() == Names{"m"});
}

TEST_CASE("a writer that fails does not clear away what another wrote meanwhile") {
  const Scratch folder;
  const sg::SaveOptions split{.precision = sg::Precision::Float16, .max_file_bytes = 100};
  sg::Parameters too_large = three_of(2);
  too_large["c"].fill_(1e9);
  for (int i = 0; i < 20; ++i) {
    std::thread other(
        [&] { testing::error_of([&] { sg::save(too_large, folder / "m", split); }); });
    sg::save(three_of(i), folder / "m", split);
    other.join();
    CHECK(value_in(folder / "m") == static_cast<float>(i));
  }
}

TEST_CASE("a load during saves gives one whole checkpoint, or an error") {
  const Scratch folder;
  const sg::SaveOptions split{.max_file_bytes = 400};
  sg::save(three_of(0), folder / "m", split);
  std::atomic<bool> done = false;
  std::thread writer([&] {
    for (int i = 1; i <= 40; ++i) sg::save(three_of(i), folder / "m", split);
    done = true;
  });
  while (!done) testing::error_of([&] { value_in(folder / "m"); });
  writer.join();
  CHECK(value_in(folder / "m") == 40);
}

TEST_CASE("an index's path stands for its checkpoint, split or not") {
  const Scratch folder;
  for (const std::size_t bytes : {400, 400, 9000}) {
    sg::save(three_of(static_cast<double>(bytes)), folder / "m.index.json",
             {.max_file_bytes = bytes});
    CHECK(value_in(folder / "m") == static_cast<float>(bytes));
    CHECK(value_in(folder / "m.index.json") == static_cast<float>(bytes));
  }
}

TEST_CASE("a checkpoint may have more files than a process may open") {
  const Scratch folder;
  sg::Parameters many;
  for (int i = 0; i < 200; ++i) many.add(std::to_string(1000 + i), sg::full(2, 1.0 * i));
  sg::save(many, folder / "m", {.max_file_bytes = 16});
  const testing::Limit limit(RLIMIT_NOFILE, 150);
  CHECK(testing::distance(sg::read_tensors(folder / "m"), many) == 0);
}

TEST_CASE("no flipped byte gives other values") {
  const Scratch folder;
  const sg::Parameters saved{
      {"a", sg::randn(3)}, {"b", sg::randn(3).to(sg::DType::BFloat16)}, {"c", sg::arange(2)}};
  sg::save(saved, folder / "m");
  const std::string bytes = folder.read("m");
  CHECK_ERROR(
      sg::load(saved, folder.write("m", std::string(bytes).replace(bytes.find("pt"), 1, "q"))),
      "its header is not as it was saved");
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    std::string damaged = bytes;
    damaged[i] ^= static_cast<char>(1 << i % 8);
    const sg::Parameters loaded = saved.clone();
    const std::string error =
        testing::error_of([&] { sg::load(loaded, folder.write("m", damaged)); });
    CAPTURE(i, error);
    CHECK(testing::distance(loaded, saved) == 0);
    if (i + 46 >= bytes.size()) CHECK(error.find("is not as it was saved") != std::string::npos);
  }
}

TEST_CASE("a file that was edited on purpose loads") {
  const Scratch folder;
  sg::save({{"w", sg::from_vector<float>({1})}}, folder / "m");
  CHECK(!sg::read_header(folder / "m").metadata.contains("shardgrad_digest"));
  const std::string bytes = folder.read("m");
  const std::string two = "\0\0\0\x40"s;
  const sg::Parameters loaded{{"w", sg::zeros(1)}};

  // As the safetensors package writes it, with the metadata that it had.
  const std::string metadata = bytes.substr(8, bytes.find('}') - 7);
  sg::load(
      loaded,
      folder.write("m", file_of(metadata + "," + entry("w", "F32", "[1]", "[0,4]") + "}", two)));
  CHECK(loaded["w"].item<float>() == 2);

  loaded["w"].zero_();
  folder.write("m", bytes.substr(0, bytes.size() - 4) + two);
  CHECK_ERROR(sg::load(loaded, folder / "m"), "{.verify = false}");
  sg::load(loaded, folder / "m", {.verify = false});
  CHECK(loaded["w"].item<float>() == 2);
}

TEST_CASE("the files of two split checkpoints do not pass for one") {
  const Scratch folder;
  const Scratch other;
  sg::save(three_of(1), folder / "m", {.max_file_bytes = 400});
  sg::save(three_of(2), other / "m", {.max_file_bytes = 400});
  folder.write("m-00002-of-00003", other.read("m-00002-of-00003"));
  CHECK_ERROR(value_in(folder / "m"), "m-00002-of-00003' comes from another save than its index");
}

TEST_CASE("a tied tensor loads under either name, or under both if they agree") {
  const Scratch folder;
  const sg::Tensor w = sg::zeros(2);
  sg::Parameters model;
  model.add("net", {{"embedding", w}, {"head", w}});
  const auto load = [&](const sg::Parameters& stored, bool strict = true) {
    sg::save(stored, folder / "m");
    return sg::load(model, folder / "m", {.strict = strict}).unexpected_keys.size() +
           w[0].item<std::size_t>() * 10;
  };
  CHECK(load({{"net.embedding", sg::full(2, 1.0)}}) == 10);
  CHECK(load({{"net.head", sg::full(2, 2.0)}}) == 20);
  CHECK(load({{"net.embedding", sg::full(2, 3.0)}, {"net.head", sg::full(2, 3.0)}}) == 30);
  const sg::Parameters untied{{"net.embedding", sg::full(2, 4.0)}, {"net.head", sg::full(2, 5.0)}};
  CHECK_ERROR(load(untied), "'net.embedding' and 'net.head' differ");
  CHECK(load(untied, false) == 41);
}

TEST_CASE("the reader takes all that the format allows") {
  const Scratch folder;
  CHECK(sg::read_header(folder.write("m", file_of("{}"))).shapes.empty());
  const std::string header = R"({"__metadata__":null,"x":{"note":{"shape":[null]},"dtype":"F32",)"
                             R"("shape":[],"data_offsets":[1,5]},)" +
                             entry("none", "F64", "[0,7]", "[1,1]") + "," +
                             entry("odd", "F8_E5M2", "[1]", "[0,1]") + "} ";
  const sg::Parameters model{{"x", sg::zeros({})}};
  sg::load(model, folder.write("m", file_of(header, "?\0\0\x80\x3f"s)), {.strict = false});
  CHECK(model["x"].item<float>() == 1);
  CHECK_ERROR(sg::read_tensors(folder / "m"), "'odd' of '" + folder / "m" + "' is F8_E5M2");
  folder.write("m", file_of("{" + entry("a", "BOOL", "[1,1,1,1,1,1,1,1,1]", "[0,1]") + "}", "\1"));
  CHECK_ERROR(sg::read_tensors(folder / "m"), "has 9 dimensions");
}

TEST_CASE("a file's narrow integers become int64") {
  const Scratch folder;
  for (const auto& [dtype, shape, last] : {std::tuple{"U8", "[4]", 255.0},
                                           {"I8", "[4]", -1},
                                           {"U16", "[2]", 65282},
                                           {"I16", "[2]", -254},
                                           {"U32", "[1]", 0xFF020001},
                                           {"I32", "[1]", -0xFDFFFF}}) {
    INFO(dtype);
    const std::string path =
        folder.write("m", file_of("{" + entry("x", dtype, shape, "[0,4]") + "}", "\1\0\2\xff"s));
    const sg::Tensor x = sg::read_tensors(path)["x"];
    CHECK(x.dtype() == sg::DType::Int64);
    CHECK(x[-1].item<double>() == last);
    sg::load({{"x", x.zero_()}}, path);
    CHECK(x[-1].item<double>() == last);
  }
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

TEST_CASE("an update of a folder touches only what it has staged") {
  const Scratch folder;
  const std::string& path = folder.path();
  std::filesystem::create_directories(folder / "logs");
  std::filesystem::create_directories(sg::FolderUpdate::staging(path));
  folder.write("logs/old", "1");
  sg::save_bytes("half", sg::FolderUpdate::staging(path) + "/stale");
  sg::FolderUpdate update(path);
  CHECK_ERROR(update.commit(), "call begin first");
  update.begin({{"logs", "2"}});
  CHECK_ERROR(update.commit(), "which is a folder");
  update.begin({{"logs/new", "3"}});
  update.commit();
  CHECK(folder.read("logs/old") == "1");
  CHECK(folder.read("logs/new") == "3");
  CHECK(!std::filesystem::exists(folder / "stale"));
}
