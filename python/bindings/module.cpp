#include <chrono>

#include "bindings.h"
#include "shardgrad/runtime/reporting/interrupt.h"

namespace shardgrad::python {
namespace {

nb::handle core;
unsigned long main_thread = 0;

/// Throws if Ctrl-C was pressed. Any handler of the program's own waits until the call returns,
/// since it may use the library.
void check_for_ctrl_c() {
  using Clock = std::chrono::steady_clock;
  static Clock::time_point next;
  if (PyThread_get_thread_ident() != main_thread || Clock::now() < next) return;
  next = Clock::now() + std::chrono::milliseconds(100);
  const nb::gil_scoped_acquire locked;
  if (PyOS_InterruptOccurred() == 0) return;
  const nb::module_ signal = nb::module_::import_("signal");
  const bool usual =
      signal.attr("getsignal")(signal.attr("SIGINT")).is(signal.attr("default_int_handler"));
  PyErr_SetInterrupt();
  if (usual) throw Error("interrupted");
}

void bind_errors(nb::module_& m) {
  const nb::exception<Error> error(m, "Error", PyExc_RuntimeError);
  const nb::exception<OutOfMemory> out_of_memory(m, "OutOfMemory", error);
  error.attr("__doc__") = "The base of all that the library raises.";
  out_of_memory.attr("__doc__") =
      "A device has no room for a buffer. Training may go on with less.";
  // A meeting may have reworded the interruption, so the signal itself decides.
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    if (PyErr_CheckSignals() == 0) std::rethrow_exception(thrown);
  });
}

}  // namespace

nb::module_ module_of(std::string_view scope) {
  const std::size_t last = scope.rfind(':');
  auto m = nb::borrow<nb::module_>(core);
  return last == std::string_view::npos
             ? m
             : m.def_submodule(std::string(scope.substr(last + 1)).c_str());
}

void make_record(nb::handle type, const nb::tuple& fields) {
  nb::module_::import_("shardgrad._records").attr("make_record")(type, fields);
}

std::string found_folder(const std::filesystem::path& name) {
  const nb::gil_scoped_acquire locked;
  return nb::cast<std::string>(
      nb::module_::import_("shardgrad._hub").attr("folder_of")(name.string()));
}

}  // namespace shardgrad::python

NB_MODULE(_core, m) {  // NOLINT
  using namespace shardgrad::python;
  core = m;
  nb::set_leak_warnings(false);
  m.attr("__version__") = SHARDGRAD_VERSION;
  bind_errors(m);
  bind_tensor();
  bind_generated();
  bind_dlpack();
  bind_autograd();
  bind_parameters();
  bind_world();
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  shardgrad::detail::set_interrupt_check(check_for_ctrl_c);
}
