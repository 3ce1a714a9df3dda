// The modes of a thread, `Function`, and forward mode.

#include "bindings.h"

namespace shardgrad::python {
namespace {

using namespace nb::literals;
using Tensors = std::vector<Tensor>;

/// A mode, from its making until `end`. Only its own thread may end it, so one that is merely
/// dropped stays.
class Scope {
 public:
  template <class Mode, class... Arguments>
  static Scope of(Arguments... arguments) {
    return Scope([mode = new Mode(arguments...)] { delete mode; });
  }

  void end() {
    if (std::this_thread::get_id() != thread_) {
      throw Error("a mode must end on the thread on which it began");
    }
    if (end_) std::exchange(end_, nullptr)();
  }

 private:
  explicit Scope(std::function<void()> end) : end_(std::move(end)) {}

  std::function<void()> end_;
  std::thread::id thread_ = std::this_thread::get_id();
};

/// From the inputs and which of them need a gradient, to the results and what to save.
using Forward =
    std::function<std::pair<Tensors, Tensors>(const Tensors&, const std::vector<bool>&)>;
/// From what was saved, which inputs count, and the gradients or tangents.
using Rule = std::function<Tensors(const Tensors&, const std::vector<bool>&, const Tensors&)>;

Tensors apply(const std::string& name, const Forward& forward, const Rule& backward,
              const Rule& jvp, bool trusted, const Tensors& inputs) {
  const auto saved_count = std::make_shared<std::size_t>();
  const auto needed = [count = inputs.size()](const FunctionContext& context) {
    std::vector<bool> all(count);
    for (std::size_t i = 0; i < count; ++i) all[i] = context.needs_input_grad(i);
    return all;
  };
  const auto with_context = [&](const Rule& rule) {
    return [=](const FunctionContext& context, const Tensors& given) {
      Tensors saved(*saved_count);
      for (std::size_t i = 0; i < saved.size(); ++i) saved[i] = context.saved(i);
      return rule(saved, needed(context), given);
    };
  };
  Function function{name,
                    [=](FunctionContext& context, const Tensors& x) {
                      auto [results, saved] = forward(x, needed(context));
                      *saved_count = saved.size();
                      context.save_for_backward(std::move(saved));
                      return results;
                    },
                    with_context(backward), trusted};
  if (jvp) function.jvp = with_context(jvp);
  return function(inputs);
}

}  // namespace

void bind_autograd() {
  nb::module_ m = module_of("shardgrad");
  nb::class_<Scope>(m, "_Scope")
      .def_static("grad", Scope::of<EnableGrad, bool>)
      .def_static("anomaly", Scope::of<DetectAnomaly, bool>)
      .def_static("per_rank", Scope::of<PerRank>)
      .def("end", &Scope::end);
  m.def("_apply", apply, "name"_a, "forward"_a, "backward"_a, "jvp"_a.none(), "trusted"_a,
        "inputs"_a, Released());
  m.def(
      "_push_forward",
      [](const detail::TensorsFunction& f, const Tensors& x, const Tensors& v, bool create_graph) {
        return detail::push_forward(f, detail::numbered(x), detail::numbered(v), true,
                                    create_graph);
      },
      Released());
}

}  // namespace shardgrad::python
