#include "shardgrad/runtime/reporting/trace.h"

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

// Events stay in memory until the World ends, so a long run keeps only its beginning.
constexpr std::size_t kMostBytes = std::size_t{64} << 20;

std::string quoted(std::string_view name) {
  std::string out = "\"";
  for (const char c : name) {
    const bool plain = static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\';
    out += plain ? std::string(1, c) : text("\\u{:04x}", static_cast<int>(c));
  }
  return out + '"';
}

}  // namespace

Trace::Trace(int rank) : rank_(rank) {
  add('M', "", "process_name", 0, text(R"("args":{{"name":"rank {}"}})", rank));
}

void Trace::add(char phase, const char* category, std::string_view name, double start,
                std::string_view rest) {
  if (full_) return;
  full_ = events_.size() > kMostBytes;
  events_ +=
      text(",\n{{\"ph\":\"{}\",\"cat\":\"{}\",\"name\":{},\"pid\":{},\"tid\":0,\"ts\":{:.3f},{}}}",
           full_ ? 'i' : phase, category, quoted(full_ ? "the trace is full" : name), rank_, start,
           rest);
}

void Trace::span(const char* category, std::string_view name, double start) {
  add('X', category, name, start, text(R"("dur":{:.3f})", now() - start));
}

void Trace::event(const char* name, std::string_view unit, const char* cause) {
  add('i', "sharding", name, now(),
      text(R"("args":{{"unit":{},"cause":"{}"}})", quoted(unit), cause));
}

void Trace::counter(const char* name, std::size_t value) {
  add('C', "memory", name, now(), text(R"("args":{{"bytes":{}}})", value));
}

}  // namespace shardgrad::detail
