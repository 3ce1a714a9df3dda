#include "shardgrad/autograd/rules/sections.h"

#include <algorithm>
#include <array>

#include "shardgrad/autograd/collectives/reduce.h"
#include "shardgrad/autograd/engine/gradient_owners.h"
#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/rearrange.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/rules/blocks.h"
#include "shardgrad/autograd/rules/derived_rules.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/fingerprint.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// A rule's operands, or its results and totals.
struct Bundles {
  std::vector<Bundle> each;
  std::vector<Tensor> numbers;

  Listing listing() const {
    Listing listing;
    for (const Bundle& bundle : each) {
      listing.starts.push_back(listing.starts.back() + bundle.size());
    }
    listing.size = listing.starts.back() + numbers.size();
    return listing;
  }
  std::vector<Tensor> listed() const {
    std::vector<Tensor> all;
    for (const Bundle& bundle : each) all.insert(all.end(), bundle.begin(), bundle.end());
    all.insert(all.end(), numbers.begin(), numbers.end());
    return all;
  }
  /// Appends to each bundle, and to the numbers, its part of a list.
  void append(const Listing& listing, std::span<const Tensor> all) {
    each.resize(listing.bundles());
    for (std::size_t i = 0; i < each.size(); ++i) {
      const auto part = all.subspan(listing.starts[i], listing.size_of(i));
      each[i].insert(each[i].end(), part.begin(), part.end());
    }
    const auto rest = all.subspan(listing.starts.back());
    numbers.insert(numbers.end(), rest.begin(), rest.end());
  }
  /// The same, and empties the bundles that get no tensor, unless the numbers get one.
  void append_or_skip(const Listing& listing, std::span<const Tensor> all) {
    append(listing, all);
    const auto none = [](std::span<const Tensor> part) {
      return std::none_of(part.begin(), part.end(), std::mem_fn(&Tensor::defined));
    };
    for (std::size_t i = 0; i < each.size() && none(all.subspan(listing.starts.back())); ++i) {
      if (none(all.subspan(listing.starts[i], listing.size_of(i)))) each[i].clear();
    }
  }
  /// `listed`, with room for the results of the bundles that were skipped.
  std::vector<Tensor> listed_as(const Listing& listing) {
    for (std::size_t i = 0; i < each.size(); ++i) each[i].resize(listing.size_of(i));
    return listed();
  }
};

Bundles map_bundles(const Meeting& meeting, const SectionRule& rule, const Bundles& operands);

const Array& model_of(const Bundle& bundle) {
  const auto found = std::find_if(bundle.begin(), bundle.end(), std::mem_fn(&Tensor::defined));
  static const Array absent;
  return found != bundle.end() ? optional_array_of(*found) : absent;
}

bool lies_in_sections(const Bundle& bundle) {
  const Array& model = model_of(bundle);
  return model.defined() && std::all_of(bundle.begin(), bundle.end(), [&](const Tensor& tensor) {
           return !tensor.defined() || sharded_alike(model, optional_array_of(tensor));
         });
}

void append_numbers(Bundle& operands, const std::vector<Tensor>& numbers, Device device) {
  for (const Tensor& number : numbers) {
    operands.push_back(number.defined() ? to(number, device) : number);
  }
}

/// This rank's piece of each of a bundle's results. It adds its terms to `totals`.
std::vector<Array> compute_pieces(const SectionRule& rule, const Bundles& operands,
                                  std::size_t bundle, std::vector<Tensor>& totals) {
  const Array& model = model_of(operands.each[bundle]);
  Owners& owners = owners_of(model);
  const std::int64_t length = owners.range(model).size();
  // The blocks are the same at every order and on every replica, as random numbers need.
  const std::int64_t most = fixed_block_length(model.device());
  std::vector<Array> pieces;
  // A rank that has no elements learns the results' types from an empty block.
  for (std::int64_t first = 0; first == 0 || first < length; first += most) {
    const std::int64_t size = std::min(most, length - first);
    Bundle blocks;
    for (const Tensor& tensor : operands.each[bundle]) {
      const Array& array = optional_array_of(tensor);
      blocks.push_back(array.defined() ? wrap(densified(owners.local(array).sliced(0, first, size)))
                                       : tensor);
    }
    for (const Tensor& number : operands.numbers) {
      blocks.push_back(number.defined() ? to(number.detach(), model.device()) : number);
    }
    const Bundle results = rule.apply({bundle, first / most}, blocks);
    pieces.resize(results.size() - rule.totals);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Array& result = optional_array_of(results[i]);
      if (!result.defined()) continue;
      if (i >= pieces.size()) {
        Tensor& total = totals[i - pieces.size()];
        total =
            sum_or_either(total, to(results[i], DType::Float64) * owners.replica(model).first());
        continue;
      }
      if (first == 0) pieces[i] = owners.allocate_part(model, result.dtype());
      assign(pieces[i].sliced(0, first, size), result);
    }
  }
  return pieces;
}

/// Whether each of a bundle's results depends on a tensor that requires a gradient.
std::vector<bool> results_with_graphs(const SectionRule& rule, const Bundles& operands,
                                      std::size_t bundle, std::size_t results) {
  Bundle empty;
  std::array<bool, 2> seen{};
  for (const Bundle* tensors : {&operands.each[bundle], &operands.numbers}) {
    for (const Tensor& tensor : *tensors) {
      empty.emplace_back();
      if (!tensor.defined()) continue;
      const Device device = model_of(operands.each[bundle]).device();
      empty.back() = tensors == &operands.numbers ? to(tensor.detach(), device)
                                                  : wrap(filled(0, 0, tensor.dtype(), device));
      seen[tensor.requires_grad() ? 1 : 0] = true;
      empty.back().requires_grad_(tensor.requires_grad());
    }
  }
  std::vector<bool> graphs(results, seen[1]);
  if (!seen[0] || !seen[1]) return graphs;
  const Scoped<const Level*> no_tangents(this_thread.level, nullptr);
  const Bundle tried = rule.apply({bundle, SectionRule::kWhole}, empty);
  for (std::size_t i = 0; i < results; ++i) {
    graphs[i] = tried[i].defined() && tried[i].requires_grad();
  }
  return graphs;
}

/// The results, with no graph.
Bundles compute_sections(GradientOwners& owners, Meeting meeting, const SectionRule& rule,
                         const Bundles& operands) {
  const std::vector<Tensor> inputs = operands.listed();
  owners.prepare(meeting, [&] {
    std::vector<Array> numbers;
    for (const Tensor& number : operands.numbers) {
      if (number.defined()) numbers.push_back(array_of(meeting.kind(), number));
    }
    Digest values;
    for (const std::uint64_t fingerprint : fingerprints(numbers)) values.add(fingerprint);
    meeting.with("its numbers, which must be the same on every rank,", values);
  });
  Digest differentiated;
  for (const Tensor& input : inputs) {
    differentiated.add(is_grad_enabled() && input.defined() && input.requires_grad() ? 1 : 0)
        .add(has_tangent(input) ? 1 : 0);
    if (input.defined() && input.is_sharded()) meeting.on(optional_array_of(input));
  }
  owners.meet(in_these_modes(meeting.with("which operands are differentiated", differentiated)));

  Bundles results{std::vector<Bundle>(operands.each.size()), std::vector<Tensor>(rule.totals)};
  std::vector<Array> models;
  std::vector<Array> pieces;
  Meeting end("the end of an op on Parameters");
  owners.all_or_none(end, [&] {
    const NoGrad constants;
    Digest types;
    for (std::size_t i = 0; i < operands.each.size(); ++i) {
      if (operands.each[i].empty()) continue;
      for (const Array& piece : compute_pieces(rule, operands, i, results.numbers)) {
        results.each[i].emplace_back();
        models.push_back(piece.defined() ? model_of(operands.each[i]) : Array());
        pieces.push_back(piece);
        types.add(piece.defined() ? 1 + static_cast<std::uint64_t>(piece.dtype()) : 0);
      }
    }
    end.with("the types of its results", types);
  });
  const std::vector<Array> made = owners.assemble(models, pieces);
  auto array = made.begin();
  for (Bundle& bundle : results.each) {
    for (Tensor& result : bundle) result = wrap_new(*array++);
  }
  for (Tensor& total : results.numbers) {
    if (total.defined()) total = wrap(owners.sum(array_of(meeting.kind(), total)));
  }
  return results;
}

/// What the node of an op on sections knows.
struct SectionsNode {
  SectionRule rule;
  Listing operands, results;
  std::vector<std::optional<DType>> types;
  std::shared_ptr<Owners> owners;

  // Each result's cotangent is the mean of the ranks', and so is each gradient that it gives.
  void operator()(NodeContext& c) const {
    auto& job = static_cast<GradientOwners&>(*owners);
    if (c.options().own && job.size() > 1) {
      fail(
          "grad: with {{.reduce = false}} it cannot pass through an op on sharded Parameters, "
          "whose "
          "results belong to all ranks; ask for the gradient of those results, or for the mean");
    }
    std::vector<bool> wanted = needed_inputs(c);
    Meeting meeting("the derivative of an op on Parameters");
    const std::vector<std::uint64_t> wanting = sum_words(job, {wanted.begin(), wanted.end()});
    for (std::size_t i = 0; i < wanted.size(); ++i) wanted[i] = wanting[i] > 0;

    std::vector<Tensor> list;
    list.reserve(operands.size);
    for (std::size_t i = 0; i < operands.size; ++i) {
      list.push_back(rule.linear ? Tensor() : c.saved(i));
    }
    Bundles all;
    all.append(operands, list);
    list.clear();
    for (std::size_t i = 0; i < results.size; ++i) {
      list.push_back(i < results.starts.back() ? c.cotangent(i) : mean_of(job, c.cotangent(i)));
    }
    all.append_or_skip(results, list);
    list = map_bundles(meeting, derivative_of(rule, operands, results, types, wanted), all)
               .listed_as(operands);
    for (std::size_t i = 0; i < list.size(); ++i) {
      i < operands.starts.back() ? c.give_sharded(i, list[i]) : c.give(i, list[i]);
    }
  }

  /// The mean of the ranks' cotangents of a total, which is undefined if none has one.
  static Tensor mean_of(GradientOwners& job, const Tensor& own) {
    if (sum_words(job, {own.defined() ? 1U : 0U}).front() == 0) return {};
    const Tensor term = own.defined() ? own : wrap(filled({}, 0, DType::Float64, Device::cpu()));
    return sum_on_all(Peers::all_of(job), Meeting("the mean of a number's gradient"), term) /
           job.size();
  }
};

/// For bundles that all lie in sections, or are empty.
Bundles record_sections(const Meeting& meeting, const SectionRule& rule, const Bundles& operands) {
  const std::vector<Tensor> inputs = operands.listed();
  auto& owners = static_cast<GradientOwners&>(common_owners(meeting.kind(), inputs));
  Bundles results = compute_sections(owners, meeting, rule, operands);
  if (std::none_of(inputs.begin(), inputs.end(), is_differentiated)) return results;
  const std::vector<Tensor> outputs = results.listed();
  std::vector<bool> graphs;
  for (std::size_t i = 0; i < results.each.size() && is_grad_enabled(); ++i) {
    if (results.each[i].empty()) continue;
    const std::vector<bool> own = results_with_graphs(rule, operands, i, results.each[i].size());
    graphs.insert(graphs.end(), own.begin(), own.end());
  }
  std::vector<Array> sharded(outputs.size());
  for (std::size_t i = 0; i < graphs.size(); ++i) {
    if (graphs[i]) sharded[i] = optional_array_of(outputs[i]);
  }

  SectionsNode node{rule, operands.listing(), results.listing(), {}, owners.shared_from_this()};
  for (const Tensor& input : inputs) {
    node.types.push_back(input.defined() ? std::optional(input.dtype()) : std::nullopt);
  }
  const auto tangents = [&](std::span<const Tensor> given) {
    Bundles all = operands;
    all.append_or_skip(node.operands, given);
    return map_bundles(Meeting("the tangent of an op on Parameters"),
                       tangent_of(rule, node.operands), all)
        .listed_as(node.results);
  };
  const bool any = std::any_of(sharded.begin(), sharded.end(), std::mem_fn(&Array::defined));
  const std::vector<Array> outlines = any ? owners.outlines(sharded) : std::vector<Array>();
  record_many(meeting.kind(), inputs, outputs,
              rule.linear ? std::vector<Keep>() : std::vector<Keep>(inputs.begin(), inputs.end()),
              node, {.tangents = tangents, .meets = true, .outlines = outlines});
  // What comes from frozen tensors alone stays frozen, as it would in an op of its own.
  for (std::size_t i = 0; i < graphs.size(); ++i) {
    if (graphs[i] || !outputs[i].defined()) continue;
    TensorImpl& impl = impl_of(meeting.kind(), outputs[i]);
    impl.node.reset();
    impl.output = 0;
    impl.requires_grad = impl.sharded_result = false;
    impl.sharded_leaf = true;
  }
  return results;
}

Bundles map_bundles(const Meeting& meeting, const SectionRule& rule, const Bundles& operands) {
  Bundles sections{std::vector<Bundle>(operands.each.size()), operands.numbers};
  bool any = false;
  for (std::size_t i = 0; i < operands.each.size(); ++i) {
    if (!lies_in_sections(operands.each[i])) continue;
    sections.each[i] = operands.each[i];
    any = true;
  }
  Bundles results = any ? record_sections(meeting, rule, sections)
                        : Bundles{sections.each, std::vector<Tensor>(rule.totals)};
  for (std::size_t i = 0; i < operands.each.size(); ++i) {
    Bundle whole = operands.each[i];
    if (!sections.each[i].empty() || !model_of(whole).defined()) continue;
    append_numbers(whole, operands.numbers, model_of(whole).device());
    Bundle& made = results.each[i] = rule.apply({i, SectionRule::kWhole}, whole);
    for (std::size_t n = rule.totals; n-- > 0; made.pop_back()) {
      if (!made.back().defined()) continue;
      results.numbers[n] = sum_or_either(results.numbers[n], to(made.back(), DType::Float64));
    }
  }
  return results;
}

}  // namespace

std::vector<Bundle> map_sections(const Meeting& meeting, const SectionRule& rule,
                                 const std::vector<Bundle>& bundles,
                                 const std::vector<Tensor>& numbers) {
  return map_bundles(meeting, rule, {bundles, numbers}).each;
}

std::vector<Tensor> sum_sections(std::vector<Bundle> bundles) {
  std::vector<Tensor> sums(bundles.size());
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (bundles[i].size() == 1) sums[i] = std::exchange(bundles[i], {}).front();
  }
  const auto add = [](SectionRule::Place /*place*/, const Bundle& terms) {
    Tensor sum;
    for (const Tensor& term : terms) sum = sum_or_either(sum, term);
    return Bundle{sum};
  };
  bundles = map_sections(Meeting("a sum of gradients"), {add, true}, bundles);
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (!bundles[i].empty()) sums[i] = bundles[i].front();
  }
  return sums;
}

}  // namespace shardgrad::detail
