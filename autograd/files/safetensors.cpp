#include "shardgrad/autograd/files/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <tuple>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::safetensors {
namespace {

using Json = nlohmann::json;

constexpr const char* kMetadata = "__metadata__";
constexpr const char* kIndexDigests = "shardgrad_digests";
constexpr std::size_t kMaxDepth = 64;
constexpr std::size_t kMaxDimensions = 64;

/// Text from a file, cut to a length that suits a message.
std::string brief(std::string_view text) {
  constexpr std::size_t kLimit = 200;
  return std::string(text.substr(0, kLimit)) + (text.size() > kLimit ? "..." : "");
}

std::uint64_t bits_of(const std::string& name, const std::string& dtype) {
  static const std::map<std::string_view, std::uint64_t> bits{
      {"F4", 4},          {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},    {"U8", 8},
      {"I8", 8},          {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
      {"F8_E5M2FNUZ", 8}, {"I16", 16},    {"U16", 16},    {"F16", 16},    {"BF16", 16},
      {"I32", 32},        {"U32", 32},    {"F32", 32},    {"I64", 64},    {"U64", 64},
      {"F64", 64},        {"C64", 64}};
  const auto found = bits.find(dtype);
  if (found == bits.end()) fail("'{}' has the unknown dtype '{}'", brief(name), brief(dtype));
  return found->second;
}

/// Builds a header from the parser's events. A document tree would hide repeated names, and take
/// gigabytes for 100 MB of brackets.
class HeaderBuilder final : public Json::json_sax_t {
 public:
  Header take() { return std::move(header_); }

  bool null() override { return place() == Place::Metadata || skip(); }
  bool boolean(bool /*value*/) override { return skip(); }
  bool number_integer(std::int64_t /*value*/) override { return skip(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return skip(); }
  bool binary(binary_t& /*value*/) override { return skip(); }

  bool number_unsigned(std::uint64_t value) override {
    if (place() != Place::Number || value > std::numeric_limits<std::int64_t>::max()) return skip();
    std::vector<std::int64_t>& list = field_ == "shape" ? *shape_ : *offsets_;
    if (list.size() == kMaxDimensions) refuse();
    list.push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool string(std::string& value) override {
    if (place() == Place::Note) {
      header_.metadata[field_] = std::move(value);
    } else if (place() == Place::Type && !dtype_) {
      dtype_ = std::move(value);
    } else {
      skip();
    }
    return true;
  }

  bool key(std::string& value) override {
    if (depth_ == 1) {
      name_ = std::move(value);
    } else if (depth_ == 2) {
      field_ = std::move(value);
    }
    return true;
  }

  bool start_object(std::size_t /*size*/) override {
    if (depth_ > 1) skip();
    return descend();
  }

  bool end_object() override {
    --depth_;
    if (place() == Place::Tensor) finish_tensor();
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (place() == Place::List) {
      auto& list = field_ == "shape" ? shape_ : offsets_;
      if (list) refuse();
      list.emplace();
    } else {
      skip();
    }
    return descend();
  }

  bool end_array() override {
    --depth_;
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    fail("its header is not valid JSON, at byte {}", position);
  }

 private:
  /// What the next value stands for.
  enum class Place { Root, Metadata, Note, Tensor, Type, List, Number, Extra };

  Place place() const {
    if (depth_ == 0) return Place::Root;
    if (name_ == kMetadata) return depth_ == 1 ? Place::Metadata : Place::Note;
    if (depth_ == 1) return Place::Tensor;
    if (field_ == "dtype") return Place::Type;
    if (field_ != "shape" && field_ != "data_offsets") return Place::Extra;
    return depth_ == 2 ? Place::List : Place::Number;
  }

  bool skip() const {
    if (place() != Place::Extra) refuse();
    return true;
  }

  [[noreturn]] void refuse() const {
    if (depth_ == 0) fail("its header is not a JSON object");
    if (name_ == kMetadata) fail("its {} does not map strings to strings", kMetadata);
    if (depth_ == 1) fail("'{}' lacks a dtype, a shape or a pair of data_offsets", brief(name_));
    fail("'{}' has an invalid or repeated {}", brief(name_), field_);
  }

  bool descend() {
    if (++depth_ > kMaxDepth) fail("its header is nested more than {} deep", kMaxDepth);
    return true;
  }

  void finish_tensor() {
    if (!dtype_ || !shape_ || !offsets_ || offsets_->size() != 2) refuse();
    Entry entry{*dtype_, *shape_, static_cast<std::uint64_t>(offsets_->front()),
                static_cast<std::uint64_t>(offsets_->back())};
    if (!header_.tensors.emplace(name_, std::move(entry)).second) {
      fail("it lists '{}' twice", brief(name_));
    }
    dtype_.reset();
    shape_.reset();
    offsets_.reset();
  }

  Header header_;
  std::size_t depth_ = 0;
  std::string name_;
  std::string field_;
  std::optional<std::string> dtype_;
  std::optional<std::vector<std::int64_t>> shape_;
  std::optional<std::vector<std::int64_t>> offsets_;
};

void check_size(const std::string& name, const Entry& entry) {
  const std::string shape = fmt::format("[{}]", fmt::join(entry.shape, ", "));
  std::uint64_t bits = bits_of(name, entry.dtype);
  for (const std::int64_t size : entry.shape) {
    if (__builtin_mul_overflow(bits, static_cast<std::uint64_t>(size), &bits)) {
      fail("'{}' has the impossibly large shape {}", brief(name), shape);
    }
  }
  if (entry.end < entry.begin || bits % 8 != 0 || entry.end - entry.begin != bits / 8) {
    fail("'{}' is {} of shape {}, which takes {} bytes, yet lies from byte {} to byte {}",
         brief(name), entry.dtype, shape, bits / 8, entry.begin, entry.end);
  }
}

void check_layout(const Header& header, std::uint64_t data_bytes) {
  std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string_view>> spans;
  for (const auto& [name, entry] : header.tensors) {
    check_size(name, entry);
    spans.emplace_back(entry.begin, entry.end, name);
  }
  std::sort(spans.begin(), spans.end());
  std::uint64_t covered = 0;
  std::string_view previous;
  for (const auto& [begin, end, name] : spans) {
    if (begin < covered) fail("'{}' overlaps '{}'", brief(name), brief(previous));
    if (begin > covered) fail("it has a gap of {} bytes before '{}'", begin - covered, brief(name));
    covered = end;
    previous = name;
  }
  if (covered > data_bytes) {
    fail(
        "it is truncated: its tensors take {} bytes, and only {} follow the header; copy or "
        "download it again",
        covered, data_bytes);
  }
  if (covered < data_bytes) fail("it has {} bytes after its last tensor", data_bytes - covered);
}

/// Throws for the files that people mistake for safetensors.
void recognise(std::string_view opening) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kinds{{
      {"version https://git-lfs", "a Git LFS pointer, not the weights; run `git lfs pull`"},
      {"PK\x03\x04", "a zip archive, such as torch.save writes; convert it with safetensors.torch"},
      {"\x80\x02", "a Python pickle, such as torch.save wrote; convert it with safetensors.torch"},
      {"GGUF", "a GGUF file; use the model's safetensors weights"},
      {"\x1f\x8b", "compressed with gzip; unpack it first"},
      {"<", "a web page, not the weights; download the file itself"},
  }};
  for (const auto& [magic, kind] : kinds) {
    if (opening.starts_with(magic)) fail("it is {}", kind);
  }
}

std::string dump(const Json& json, int indent) {
  try {
    return json.dump(indent);
  } catch (const Json::type_error&) {
    fail("the names of tensors and the metadata must be UTF-8");
  }
}

}  // namespace

std::uint64_t header_length(std::string_view opening, std::uint64_t file_bytes) {
  std::uint64_t length = 0;
  if (file_bytes == 0) fail("it is empty");
  if (opening.size() < sizeof length) fail("it is truncated: it has only {} bytes", file_bytes);
  std::memcpy(&length, opening.data(), sizeof length);
  if (length > kMaxHeaderBytes) {
    if (!opening.substr(sizeof length).starts_with('{')) recognise(opening);
    fail(
        "it is not safetensors, or is damaged: its header would take {} bytes, and the format's "
        "limit is {}",
        length, kMaxHeaderBytes);
  }
  if (length > file_bytes - sizeof length) {
    fail(
        "it is truncated: its header takes {} bytes, and the file has only {}; copy or download "
        "it again",
        length, file_bytes);
  }
  return length;
}

Header parse_header(std::string_view json, std::uint64_t data_bytes) {
  // The parser would take a zero byte for the end of the text.
  if (const std::size_t zero = json.find('\0'); zero != std::string_view::npos) {
    fail("its header is not valid JSON, at byte {}", zero + 1);
  }
  HeaderBuilder builder;
  Json::sax_parse(json, &builder);
  Header header = builder.take();
  check_layout(header, data_bytes);
  return header;
}

std::string format_header(const Header& header) {
  Json json{{kMetadata, header.metadata}};
  for (const auto& [name, entry] : header.tensors) {
    if (name == kMetadata) fail("the format reserves the name '{}'; rename that tensor", name);
    json[name] = {
        {"dtype", entry.dtype}, {"shape", entry.shape}, {"data_offsets", {entry.begin, entry.end}}};
  }
  std::string body = dump(json, -1);
  body.resize((body.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = body.size();
  if (length > kMaxHeaderBytes) {
    fail("the header would take {} bytes, and the format's limit is {}", length, kMaxHeaderBytes);
  }
  std::string out(sizeof length, '\0');
  std::memcpy(out.data(), &length, sizeof length);
  return out + body;
}

Index parse_index(std::string_view json) {
  const auto shallow = [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > static_cast<int>(kMaxDepth)) fail("it is nested more than {} deep", kMaxDepth);
    return true;
  };
  const Json root = Json::parse(json, shallow, /*allow_exceptions=*/false);
  if (root.is_discarded()) fail("it is not valid JSON");
  const auto map = root.find("weight_map");
  if (map == root.end() || !map->is_object()) fail("it has no weight_map");
  Index index;
  for (const auto& item : map->items()) {
    const std::string file = item.value().is_string() ? item.value().get<std::string>() : "";
    if (file.empty() || file.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      fail("it does not give '{}' the name of a file in the same folder", brief(item.key()));
    }
    index.files.emplace(item.key(), file);
  }
  const auto metadata = root.find("metadata");
  if (metadata == root.end() || !metadata->contains(kIndexDigests)) return index;
  for (const auto& item : metadata->at(kIndexDigests).items()) {
    if (item.value().is_string()) index.digests.emplace(item.key(), item.value());
  }
  return index;
}

std::string format_index(const Index& index, std::uint64_t total_bytes) {
  const Json metadata{{"total_size", total_bytes}, {kIndexDigests, index.digests}};
  return dump({{"metadata", metadata}, {"weight_map", index.files}}, 2) + "\n";
}

}  // namespace shardgrad::detail::safetensors
