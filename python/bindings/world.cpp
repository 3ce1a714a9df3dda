#include "bindings.h"

namespace shardgrad::python {

HeldWorld::~HeldWorld() {
  if (!*world_) delete world_;
}

std::shared_ptr<World> HeldWorld::use() const {
  if (!*world_) throw Error("this World has ended");
  return *world_;
}

void HeldWorld::close(bool after_exception) {
  if (!*world_) return;
  if (std::this_thread::get_id() != thread_) {
    throw Error("only the thread that made a World may end it");
  }
  if (world_->use_count() > 1) throw Error("a World cannot end inside one of its own calls");
  std::shared_ptr<World> ending = std::exchange(*world_, nullptr);
  const nb::gil_scoped_release released;
  // It tells the other ranks whether an exception is unwinding it.
  try {
    const std::shared_ptr<World> last = std::move(ending);
    if (after_exception) throw Error("unwinding");
  } catch (const Error&) {
    return;
  }
}

void bind_world() {
  class_of<HeldWorld>().def("_close", &HeldWorld::close);
  class_of<Ranks>().def(nb::init_implicit<const HeldWorld&>());
}

}  // namespace shardgrad::python
