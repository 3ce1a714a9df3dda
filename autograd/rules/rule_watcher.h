#pragma once

#include <unordered_map>

#include "shardgrad/runtime/memory/pins.h"

namespace shardgrad::detail {

/// Watches one call of an elementwise rule. On the values of its block it allows only the ops whose
/// results cannot depend on how a tensor is cut into blocks:
///
/// - elementwise ones, on whole vectors and single numbers;
/// - random numbers, and looking values up in a table;
/// - `any` and `all`, for a check that throws.
///
/// It also refuses what would take effect in a rehearsal too.
class RuleWatcher final : public PinWatcher {
 public:
  /// The block's vectors are whole storages.
  RuleWatcher(const char* op, std::span<const Array> block);

  void pinning(std::string_view op, std::span<const Use> uses, Work work) override;

  /// For a rule that has returned: throws if it went on after a check had found something.
  void finish();

  /// Whether the rule could fail for some values and not for others: it has read one on the host,
  /// or used an integer, which may be an index.
  bool depends_on_values() const { return depends_on_values_; }

 private:
  enum class Holds : std::uint8_t { Constants, Elements, Verdict };

  Holds holds(const Array& array) const;
  void check_access(const Use& use) const;
  /// What a kernel on the block's elements writes. Throws unless the kernel is allowed.
  Holds result_of(std::string_view op, std::span<const Use> uses, Work work);
  [[noreturn]] void fail_mixing(std::string_view op) const;

  const char* op_;
  std::int64_t length_;
  std::uint64_t first_made_ = Storage::next_serial();
  std::unordered_map<std::uint64_t, Holds> holds_;  // by the storage's serial number
  /// How many elements each check has found.
  std::vector<Array> tallies_;
  bool verdict_read_ = false;
  bool depends_on_values_ = false;
};

}  // namespace shardgrad::detail
