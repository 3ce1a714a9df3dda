#pragma once

#include "shardgrad/nn/optimizer.h"

namespace shardgrad::optim {

/// What `Muon` multiplies the step of a matrix of [rows, columns] by.
enum class MuonScale : std::uint8_t {
  Original,       ///< √max(1, rows / columns).
  MatchRmsAdamW,  ///< 0.2 √max(rows, columns), so that AdamW's learning rate suits.
};

/// Options of `Muon`.
struct MuonOptions {
  double lr = 1e-3;           ///< The learning rate.
  double weight_decay = 0.1;  ///< Shrinks the parameter directly, as in AdamW.
  double momentum = 0.95;     ///< The decay of the gradients' mean.
  bool nesterov = true;       ///< Looks ahead along that mean.
  std::array<double, 3> ns_coefficients{3.4445, -4.775, 2.0315};  ///< Of the odd polynomial.
  double eps = 1e-7;                             ///< The least that a matrix is first divided by.
  int ns_steps = 5;                              ///< How often the polynomial is applied, up to 99.
  MuonScale adjust_lr_fn = MuonScale::Original;  ///< How a step grows with the matrix's shape.
};

/// What a further group of `Muon` has of its own. The rest is the first group's.
struct MuonGroupOptions {
  std::optional<double> lr{};                              ///< As in `MuonOptions`.
  std::optional<double> weight_decay{};                    ///< As in `MuonOptions`.
  std::optional<double> momentum{};                        ///< As in `MuonOptions`.
  std::optional<bool> nesterov{};                          ///< As in `MuonOptions`.
  std::optional<std::array<double, 3>> ns_coefficients{};  ///< As in `MuonOptions`.
  std::optional<double> eps{};                             ///< As in `MuonOptions`.
  std::optional<int> ns_steps{};                           ///< As in `MuonOptions`.
  std::optional<MuonScale> adjust_lr_fn{};                 ///< As in `MuonOptions`.
};

/// Muon (Jordan and others, 2024), which steps each matrix by a nearly orthogonal form of its
/// momentum. It is for hidden layers: give biases, norms and embeddings to `AdamW`.
///
/// Each matrix goes to one rank, which orthogonalises it in float32, or float64 if it is that.
/// A step gathers the momentum once, and holds about twice this rank's share of it.
class Muon : public Optimizer {
 public:
  /// Starts with one group. A parameter of more than two dimensions is a matrix of its `size(0)`
  /// rows.
  explicit Muon(const Parameters& parameters, const MuonOptions& options = {});
  /// Adds parameters that differ from the first group in some options.
  void add_param_group(const Parameters& parameters, const MuonGroupOptions& options = {});

 private:
  std::unique_ptr<detail::Stepper> stepper() const final;
  void apply(const Update& update) const final;

  void add(const Parameters& parameters, const MuonOptions& options);

  std::vector<MuonOptions> options_;
};

}  // namespace shardgrad::optim
