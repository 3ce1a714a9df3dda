#pragma once

#include <unordered_map>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/runtime/memory/pins.h"

namespace shardgrad::detail {

/// Watches a program's own derivative in a recorded pass, for values that leave the graph on their
/// way to its results: through the host's memory, or through ops that are not recorded.
///
/// Its *sources* are the cotangents and the saved tensors. To read one on the host does no harm in
/// itself, as when a loop tests whether it has converged, if the graph still leads back to it.
class Detours final : public PinWatcher {
 public:
  Detours(std::span<const Tensor> cotangents, std::span<const Tensor> saved);

  struct Loss {
    /// Those to which the results' graph is incomplete.
    std::vector<Tensor> sources;
    /// Whether the host made the results. It may then have used any input, saved or not.
    bool inputs = false;
  };
  Loss lost(std::span<const Tensor> results) const;

  /// Runs the forward pass of an inner `Function`, which has a derivative and so is no detour.
  static std::vector<Tensor> excusing(std::span<const Tensor> inputs,
                                      FunctionRef<std::vector<Tensor>()> forward);

  void pinning(std::string_view op, std::span<const Use> uses) override;

 private:
  /// One bit for each source, of which the last ones share one, and a bit for values from the host.
  using Origins = std::uint64_t;
  static constexpr Origins kHost = Origins{1} << 63;

  static Origins bit_of(std::size_t source) {
    return Origins{1} << std::min<std::size_t>(source, 62);
  }
  Origins origins_of(const Array& array) const;
  void add_origins(const Array& array, Origins origins);
  Origins reached_from(std::span<const Tensor> results) const;

  std::vector<Tensor> sources_;
  Origins cotangents_ = 0;
  /// The sources whose values have left the graph.
  Origins left_ = 0;
  bool read_by_host_ = false;
  std::unordered_map<std::uint64_t, Origins> origins_;  // by the storage's serial number
  std::uint64_t first_storage_ = Storage::next_serial();
  std::uint64_t first_node_ = Node::next_sequence();
  Scoped<Detours*> watching_;
};

}  // namespace shardgrad::detail
