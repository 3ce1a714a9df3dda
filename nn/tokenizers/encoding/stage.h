#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace shardgrad::detail {

/// Where the stages of one text put its ids.
struct Output {
  std::vector<std::int64_t> ids;
  bool after_added_token = false;  ///< Whether the text has had one so far.
};

/// One link in the chain that turns a text into ids.
///
/// A stage takes *spans*: stretches of text that no token crosses. The first stage's span is the
/// whole text. Each stage rewrites its spans or cuts them smaller, and the last one finds their
/// tokens. A span may come in any number of parts, and a stage holds back only what the next part
/// could change. So the ids do not depend on how the text was cut, and a text need not fit in
/// memory.
class TextStage {
 public:
  virtual ~TextStage() = default;

  /// Takes some whole characters, or none. Once it has taken the `last` part of a span, all of that
  /// span's ids are in the output. An empty span has none.
  virtual void take(std::string_view part, bool last) = 0;
};

/// Makes a stage for one text. The last of a chain has no `next`.
using StageMaker = std::function<std::unique_ptr<TextStage>(TextStage* next, Output& output)>;

/// The maker of `T(next, output, settings...)`.
template <class T, class... Settings>
StageMaker stage_of(const Settings&... settings) {
  return [=](TextStage* next, Output& output) {
    return std::make_unique<T>(next, output, settings...);
  };
}

/// Makes stages that each feed the next, and returns them with the first at the back.
inline std::vector<std::unique_ptr<TextStage>> chain(std::span<const StageMaker> makers,
                                                     Output& output) {
  std::vector<std::unique_ptr<TextStage>> stages;
  for (auto maker = makers.rbegin(); maker != makers.rend(); ++maker) {
    stages.push_back((*maker)(stages.empty() ? nullptr : stages.back().get(), output));
  }
  return stages;
}

}  // namespace shardgrad::detail
