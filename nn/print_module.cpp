#include <cxxabi.h>

#include <cstdlib>
#include <ostream>
#include <typeinfo>

#include "shardgrad/nn/module.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using detail::text;

namespace {

/// The name of a module's class, without namespaces or a template's arguments.
std::string type_of(const nn::Module& module) {
  const char* mangled = typeid(module).name();
  const std::unique_ptr<char, void (*)(void*)> full(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  std::string_view name = full ? full.get() : mangled;
  if (name.ends_with('>')) name = name.substr(0, name.find('<'));
  return std::string(name.substr(name.rfind(':') + 1));
}

std::string with_commas(std::int64_t number) {
  return number < 1000 ? text("{}", number)
                       : text("{},{:03}", with_commas(number / 1000), number % 1000);
}

std::string summary(const nn::Module& module) {
  std::int64_t all = 0;
  std::int64_t frozen = 0;
  for (const auto& [name, tensor] : module.parameters()) {
    all += tensor.numel();
    if (!tensor.requires_grad()) frozen += tensor.numel();
  }
  std::string line = type_of(module);
  if (all > 0) line += text(", {} parameter{}", with_commas(all), all == 1 ? "" : "s");
  if (frozen > 0) line += text(", {} frozen", with_commas(frozen));
  return line;
}

}  // namespace

std::string to_string(const nn::Module& module) {
  std::string tree = summary(module);
  const auto add = [&](const std::string& name, const std::string& lines) {
    for (const char c : text("\n{}{}{}", name, name.empty() ? "" : ": ", lines)) {
      tree.append(1, c).append(c == '\n' ? 2 : 0, ' ');
    }
  };
  nn::Visitor members(
      [&](const std::string& name, const Tensor& tensor, bool is_buffer) {
        add(name, text("{} {}{}{}", tensor.shape(), tensor.dtype(),
                       is_buffer                ? ", buffer"
                       : tensor.requires_grad() ? ""
                                                : ", frozen",
                       tensor.is_sharded() ? ", sharded" : ""));
      },
      {});
  members.on_module_ = [&](const std::string& name, const nn::Module& member) {
    add(name, to_string(member));
  };
  const_cast<nn::Module&>(module).visit(members);
  return tree;
}

std::ostream& nn::operator<<(std::ostream& out, const Module& module) {
  return out << shardgrad::to_string(module);
}

}  // namespace shardgrad
