#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "shardgrad/autograd/engine/node.h"

namespace shardgrad::detail {

/// Parts the graph behind a batch's losses in two. In one part every tensor has the samples side by
/// side. The other is *shared* by all samples: the parameters, and what is made of them alone. A
/// *use* is an edge from the first part to the second.
class SampleGraph {
 public:
  /// Throws, naming `op`, unless the samples stay apart. `losses` is the result of a node.
  SampleGraph(const char* op, const Tensor& losses, const std::vector<Tensor>& parameters);

  /// Parameters that a shared tensor joins, whose gradients for a sample are found together.
  struct Group {
    std::vector<Edge> parameters;
    std::size_t uses = 0;
  };
  const std::vector<Group>& groups() const { return groups_; }
  /// The group that an input is a use of, if it is one.
  std::optional<std::size_t> group_of(const Node& node, std::size_t input) const;
  /// For a result that the losses depend on.
  Samples samples_in(const Node& node, std::size_t output) const;
  /// Whether some of the graph is in a checkpoint.
  bool recomputes() const { return recomputes_; }

 private:
  struct Result {
    Samples samples;
    Dims shape;
  };
  struct Facts {
    const Node* node = nullptr;
    bool leads_to_parameter = false;
    bool shared = false;
    std::map<std::size_t, Result> results{};
    std::map<std::size_t, std::size_t> groups{};
  };

  bool matters(const Edge& edge) const;
  /// Where the samples lie in an input, with a stride of 0 if it is shared.
  Samples samples_before(const Facts& facts, std::size_t input) const;
  void follow(Facts& facts);
  void form_groups();
  [[noreturn]] void fail_mixing(const Node& node) const;

  const char* op_;
  std::int64_t count_;
  std::map<Endpoint, Edge> parameters_;
  std::map<std::uint64_t, Facts> nodes_;  // by sequence number
  std::vector<Group> groups_;
  bool recomputes_ = false;
};

}  // namespace shardgrad::detail
