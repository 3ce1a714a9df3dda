#pragma once

#include <functional>

#include "shardgrad/autograd/observer.h"
#include "shardgrad/autograd/tensor_impl.h"

namespace shardgrad::detail {

class Step;

/// Where a tensor's gradient goes: to a result of an earlier node, to a leaf, or nowhere.
struct Edge {
  std::shared_ptr<Node> node;
  std::shared_ptr<TensorImpl> leaf;
  std::uint32_t output = 0;
  DType dtype = DType::Float32;
  Device device;
  Dims shape;

  /// Leads nowhere for a tensor that is undefined or needs no gradient.
  static Edge to(const Tensor& tensor);
  explicit operator bool() const { return node != nullptr || leaf != nullptr; }
};

/// Some of a node's inputs, from `first` to `last` inclusive.
struct InputRange {
  std::uint32_t first = 0;
  std::uint32_t last = UINT32_MAX;
};

/// Computes saved values again, after they were dropped to save memory.
class Recomputer : Immovable {
 public:
  virtual ~Recomputer() = default;

  /// Throws if the values would not come out as they were.
  virtual void check() const = 0;
  virtual Array value(std::size_t index) = 0;
  virtual void forget(std::size_t index) = 0;
};

/// What a node keeps for its derivative. There is no other way for it to keep a tensor, so that
/// claims, version checks and checkpointing see them all.
struct Saved {
  Array array;
  std::optional<Scalar> number;
  InputRange needed_for;
  std::uint64_t version = 0;
  Claim claim;

  // Where the tensor came from. A node's own result names no node, which would make a cycle.
  std::shared_ptr<Node> node;
  std::shared_ptr<TensorImpl> leaf;
  std::uint32_t output = 0;
  bool own_result = false;

  std::shared_ptr<Recomputer> recomputer;
  std::size_t recomputed_index = 0;
  bool released = false;
};

/// One recorded op.
class Node : Immovable {
 public:
  /// Gives the node the next sequence number. However long a chain of nodes is, it is destroyed
  /// without recursion.
  static std::shared_ptr<Node> make(const char* name);

  /// Makes `result`, a new tensor, this node's next result. An undefined one only takes a place.
  static void attach(const std::shared_ptr<Node>& node, const Tensor& result);

  /// Fills the next slot, unless none of the inputs in `needed_for` wants a gradient.
  void save(const Tensor& tensor, InputRange needed_for = {});
  void save(Scalar number);
  /// Throws if a slot can no longer be used.
  void check(const Saved& slot) const;
  /// Drops what was saved, and with it the claims.
  void release();

  const char* name;
  const std::uint64_t sequence;
  /// 0 for an op of the program, and one more than that of the node whose derivative recorded it.
  const std::uint32_t order;
  std::uint32_t outputs = 0;
  /// Whether the derivative is a meeting, which a rank attends even with nothing to give.
  bool meets = false;
  std::vector<Edge> inputs;
  std::vector<Saved> saved;
  std::function<void(Step&)> derivative;

 private:
  explicit Node(const char* op);
  static void destroy(Node* node) noexcept;

  Node* next_to_destroy_ = nullptr;
};

/// What the nodes that this thread records take from their surroundings.
struct RecordingContext {
  std::uint32_t order = 0;
  /// Gets each new node, if not null.
  std::vector<std::shared_ptr<Node>>* log = nullptr;
};

RecordingContext& recording_context();

}  // namespace shardgrad::detail
