// The names that guard against mistakes: warnings, trust_backward, error_if_nonfinite and verify.

#include <filesystem>

#include "expect.h"

void use_later_names() {
  const sg::WarningHandler before =
      sg::set_warning_handler([](const std::string& message) { throw sg::Error(message); });
  EXPECT(!before && sg::set_warning_handler({}));
  const sg::PerRank meant;
  EXPECT(sg::Function{.name = "f", .forward = {}, .backward = {}, .trust_backward = true}
             .trust_backward);

  const sg::Parameters p{{"w", counting(2).requires_grad_()}};
  (p["w"] / 0).sum().backward();
  const sg::nn::ClipOptions options{.error_if_nonfinite = true};
  EXPECT(throws([&] { sg::nn::clip_grad_norm_(p, 1, options); }));

  const std::string path = "guards.safetensors";
  sg::save({{"w", reals({3, 4})}}, path);
  sg::load(p, path, {.verify = false});
  EXPECT(is(p["w"], {3, 4}));
  std::filesystem::remove(path);
}
