#include "shardgrad/nn/tokenizers/encoding/normalizers.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "shardgrad/nn/tokenizers/text/unicode.h"

namespace shardgrad::detail {
namespace {

int combining_class(std::int32_t point) { return utf8proc_get_property(point)->combining_class; }

/// Whether a decomposed character neither moves before the one on its left nor joins it.
bool stands_apart(std::int32_t point) {
  if (point < 0x300) return true;
  const utf8proc_category_t category = utf8proc_category(point);
  const bool mark = category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
  const bool hangul_ending =
      (point >= 0x1161 && point <= 0x1175) || (point >= 0x11a8 && point <= 0x11c2);
  return !mark && !hangul_ending;
}

// utf8proc's function for whole texts sorts marks in quadratic time, so this does the sorting.
class Normalize final : public TextStage {
 public:
  Normalize(TextStage* next, Output& /*output*/, Form form)
      : next_(next),
        composes_(form == Form::Nfc || form == Form::Nfkc),
        options_(static_cast<utf8proc_option_t>(
            UTF8PROC_DECOMPOSE |
            (form == Form::Nfkc || form == Form::Nfkd ? UTF8PROC_COMPAT : 0))) {}

  void take(std::string_view part, bool last) override {
    out_.clear();
    std::array<std::int32_t, 18> points{};  // No character decomposes into more.
    while (!part.empty()) {
      points[0] = pop_code_point(part);
      const utf8proc_ssize_t count =
          points[0] < 0x80
              ? 1
              : utf8proc_decompose_char(points[0], points.data(), points.size(), options_, nullptr);
      for (utf8proc_ssize_t i = 0; i < count; ++i) {
        if (stands_apart(points.at(i))) flush();
        cluster_.push_back(points[i]);
      }
    }
    if (last) flush();
    next_->take(out_, last);
  }

 private:
  void flush() {
    if (cluster_.size() > 1) order_marks();
    if (cluster_.size() > 1 && composes_) {
      cluster_.resize(utf8proc_normalize_utf32(
          cluster_.data(), static_cast<utf8proc_ssize_t>(cluster_.size()),
          static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
    }
    for (const std::int32_t point : cluster_) append_code_point(out_, point);
    cluster_.clear();
  }

  void order_marks() {
    const auto is_fixed = [](std::int32_t point) { return combining_class(point) == 0; };
    for (auto first = cluster_.begin(); first != cluster_.end();) {
      first = std::find_if_not(first, cluster_.end(), is_fixed);
      const auto end = std::find_if(first, cluster_.end(), is_fixed);
      std::stable_sort(first, end, [](std::int32_t a, std::int32_t b) {
        return combining_class(a) < combining_class(b);
      });
      first = end;
    }
  }

  TextStage* next_;
  bool composes_;
  utf8proc_option_t options_;
  std::vector<std::int32_t> cluster_;  ///< A character, and the marks that it has so far.
  std::string out_;
};

/// Appends what one character becomes.
using Rewrite = void (*)(std::string& out, std::int32_t point);

class RewriteEach final : public TextStage {
 public:
  RewriteEach(TextStage* next, Output& /*output*/, Rewrite rewrite)
      : next_(next), rewrite_(rewrite) {}

  void take(std::string_view part, bool last) override {
    out_.clear();
    while (!part.empty()) rewrite_(out_, pop_code_point(part));
    next_->take(out_, last);
  }

 private:
  TextStage* next_;
  Rewrite rewrite_;
  std::string out_;
};

class Replace final : public TextStage {
 public:
  Replace(TextStage* next, Output& /*output*/, const Regex& pattern, std::string content)
      : next_(next), matches_(pattern), content_(std::move(content)) {}

  void take(std::string_view part, bool last) override {
    out_.clear();
    matches_.feed(part, last, [&](std::string_view piece, bool matched) {
      out_ += matched ? std::string_view(content_) : piece;
    });
    next_->take(out_, last);
  }

 private:
  TextStage* next_;
  RegexStream matches_;
  std::string content_;
  std::string out_;
};

class Prepend final : public TextStage {
 public:
  Prepend(TextStage* next, Output& output, std::string prefix, Prefixed which)
      : next_(next), output_(output), prefix_(std::move(prefix)), which_(which) {}

  void take(std::string_view part, bool last) override {
    if (!started_ && !part.empty() && needs_prefix(part)) next_->take(prefix_, false);
    started_ = !last && (started_ || !part.empty());
    next_->take(part, last);
  }

 private:
  bool needs_prefix(std::string_view start) const {
    if (which_ == Prefixed::FirstIfWithout && output_.after_added_token) return false;
    return which_ == Prefixed::All || !start.starts_with(prefix_);
  }

  TextStage* next_;
  const Output& output_;
  std::string prefix_;
  Prefixed which_;
  bool started_ = false;
};

class Collect final : public TextStage {
 public:
  Collect(TextStage* /*next*/, Output& /*output*/, std::string* into) : into_(into) {}
  void take(std::string_view part, bool /*last*/) override { *into_ += part; }

 private:
  std::string* into_;
};

bool is_control(std::int32_t point) {
  if (point == '\t' || point == '\n' || point == '\r') return false;
  const utf8proc_category_t category = utf8proc_category(point);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO;
}

/// BERT's own choice of ideographs, which no Unicode property gives.
bool is_chinese(std::int32_t point) {
  const auto in = [&](std::int32_t first, std::int32_t last) {
    return point >= first && point <= last;
  };
  return in(0x3400, 0x4dbf) || in(0x4e00, 0x9fff) || in(0xf900, 0xfaff) || in(0x20000, 0x2a6df) ||
         in(0x2a700, 0x2b81f) || in(0x2b920, 0x2ceaf) || in(0x2f800, 0x2fa1f);
}

}  // namespace

StageMaker normalize_to(Form form) { return stage_of<Normalize>(form); }

StageMaker lower_case() {
  return stage_of<RewriteEach, Rewrite>([](std::string& out, std::int32_t point) {
    append_code_point(out, utf8proc_tolower(point));
    // The one letter whose lower case is two code points: the dot of U+0130 stays.
    if (point == 0x130) append_code_point(out, 0x307);
  });
}

StageMaker drop_marks() {
  return stage_of<RewriteEach, Rewrite>([](std::string& out, std::int32_t point) {
    if (utf8proc_category(point) != UTF8PROC_CATEGORY_MN) append_code_point(out, point);
  });
}

StageMaker clean_text() {
  return stage_of<RewriteEach, Rewrite>([](std::string& out, std::int32_t point) {
    if (point == 0xfffd || is_control(point)) return;
    append_code_point(out, is_space(point) ? ' ' : point);
  });
}

StageMaker space_out_chinese() {
  return stage_of<RewriteEach, Rewrite>([](std::string& out, std::int32_t point) {
    const bool alone = is_chinese(point);
    if (alone) out += ' ';
    append_code_point(out, point);
    if (alone) out += ' ';
  });
}

StageMaker replace(const Regex& pattern, const std::string& content) {
  return stage_of<Replace>(pattern, content);
}

StageMaker prepend(const std::string& prefix, Prefixed which) {
  return stage_of<Prepend>(prefix, which);
}

std::string normalized(std::vector<StageMaker> normalizers, std::string_view original) {
  std::string result;
  Output unused;
  normalizers.push_back(stage_of<Collect>(&result));
  chain(normalizers, unused).back()->take(original, true);
  return result;
}

}  // namespace shardgrad::detail
