#include "corpus/token_file.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fcntl.h>
#include <cerrno>
#include <cstring>
#include <functional>

#include "job/refuse.h"

namespace samples {
namespace {

template <class T>
std::string_view bytes_of(const T* items, std::size_t count) {
  return {reinterpret_cast<const char*>(items), count * sizeof(T)};
}

File owned(std::FILE* file) {
  return file == nullptr ? nullptr : File(file, [](std::FILE* open) { std::fclose(open); });
}

/// Gives `take` the file from `offset` on, until it returns false. Returns whether all was taken.
bool read_blocks(const File& file, off_t offset,
                 const std::function<bool(std::string_view)>& take) {
  std::string block(1 << 18, '\0');
  while (const ssize_t size = pread(fileno(file.get()), block.data(), block.size(), offset)) {
    if (size < 0 || !take(std::string_view(block).substr(0, size))) return false;
    offset += size;
  }
  return true;
}

}  // namespace

File open_file(const std::filesystem::path& path, const char* mode) {
  return owned(std::fopen(path.c_str(), mode));
}

TokenWriter::TokenWriter(File file, std::string name)
    : file_(std::move(file)), name_(std::move(name)) {
  require(ftruncate(fileno(file_.get()), 0) == 0 &&
          std::fseek(file_.get(), sizeof header_, SEEK_SET) == 0);
}

void TokenWriter::add_text(std::span<const std::int64_t> ids) {
  const std::vector<Token> tokens(ids.begin(), ids.end());
  write(bytes_of(tokens.data(), tokens.size()));
  header_.tokens += std::ssize(tokens);
}

void TokenWriter::add_example(std::span<const std::int64_t> ids, std::int64_t prompt_size,
                              std::int64_t line) {
  add_text(ids);
  examples_.push_back({line, prompt_size, std::ssize(ids)});
}

void TokenWriter::finish(Checksum source, bool json_lines) {
  write(bytes_of(examples_.data(), examples_.size()));
  header_.examples = std::ssize(examples_);
  header_.source = source;
  header_.json_lines = json_lines ? 1 : 0;
  require(std::fseek(file_.get(), 0, SEEK_SET) == 0 &&
          std::fwrite(&header_, sizeof header_, 1, file_.get()) == 1 &&
          std::fflush(file_.get()) == 0);
}

void TokenWriter::write(std::string_view bytes) {
  header_.content.add(bytes);
  require(bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) == 1);
}

void TokenWriter::require(bool written) const {
  if (written) return;
  refuse("cannot write the tokens to {}: {}; set TMPDIR to a folder with room for 4 bytes a token",
         name_, std::strerror(errno));
}

std::optional<TokenFile> TokenFile::map(const File& file) {
  TokenHeader header;
  struct stat status {};
  if (!file || fstat(fileno(file.get()), &status) != 0 ||
      pread(fileno(file.get()), &header, sizeof header, 0) != sizeof header) {
    return std::nullopt;
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  const auto tokens = static_cast<std::size_t>(header.tokens);
  const auto examples = static_cast<std::size_t>(header.examples);
  if (header.format != TokenHeader().format || tokens > size || examples > size ||
      size != sizeof header + tokens * sizeof(Token) + examples * sizeof(StoredExample)) {
    return std::nullopt;
  }
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, fileno(file.get()), 0);
  if (start == MAP_FAILED) refuse("cannot map the tokens into memory: {}", std::strerror(errno));
  return TokenFile(file, header,
                   {static_cast<const char*>(start), [=](const char*) { munmap(start, size); }});
}

std::span<const Token> TokenFile::tokens() const {
  return {reinterpret_cast<const Token*>(bytes_.get() + sizeof header_),
          static_cast<std::size_t>(header_.tokens)};
}

std::vector<StoredExample> TokenFile::examples() const {
  std::vector<StoredExample> examples(header_.examples);
  if (examples.empty()) return examples;
  std::memcpy(examples.data(), tokens().data() + header_.tokens,  // They need not be aligned.
              examples.size() * sizeof(StoredExample));
  return examples;
}

bool TokenFile::is_intact() const {
  Checksum content;
  const auto add = [&](std::string_view block) {
    content.add(block);
    return true;
  };
  return read_blocks(file_, sizeof header_, add) && content.value == header_.content.value;
}

bool TokenFile::copy_to(const File& other) const {
  off_t offset = 0;
  return read_blocks(file_, 0, [&](std::string_view block) {
    offset += std::ssize(block);
    errno = ENOSPC;  // which a short write does not set
    return pwrite(fileno(other.get()), block.data(), block.size(), offset - std::ssize(block)) ==
           std::ssize(block);
  });
}

void TokenFile::keep_as(const std::filesystem::path& path) const {
  const std::string partial = path.string() + ".partial";
  const int made = open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  const File copy = made < 0 ? nullptr : owned(fdopen(made, "wb"));
  if (copy && copy_to(copy) && std::rename(partial.c_str(), path.c_str()) == 0) return;
  const int cause = errno;
  unlink(partial.c_str());
  refuse("cannot write {}: {}", path.string(), std::strerror(cause));
}

}  // namespace samples
