#include "shardgrad/autograd/collectives/peers.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/ranks/communicator.h"

namespace shardgrad::detail {
namespace {

/// For each rank of the team, how many numbers it has and then those. It follows a meeting.
std::vector<std::int64_t> numbers_of_team(const Peers& peers,
                                          const std::vector<std::int64_t>& own) {
  constexpr std::size_t kSize = sizeof(std::int64_t);
  const std::vector<std::string> texts = peers.job->hosts().gather_texts(
      {reinterpret_cast<const char*>(own.data()), own.size() * kSize});
  std::vector<std::int64_t> all;
  for (int place = 0; place < peers.team.size; ++place) {
    const std::string& bytes = texts[peers.team.mate(peers.job->rank(), place)];
    all.push_back(static_cast<std::int64_t>(bytes.size() / kSize));
    for (std::size_t at = 0; at < bytes.size(); at += kSize) {
      std::memcpy(&all.emplace_back(), &bytes[at], kSize);
    }
  }
  return all;
}

/// The same for their sum.
std::int64_t sum_of_team(const Peers& peers, std::int64_t own) {
  if (!peers.is_everyone()) {
    const std::vector<std::int64_t> all = numbers_of_team(peers, {own});
    return std::accumulate(all.begin(), all.end(), std::int64_t{0}) - peers.team.size;
  }
  Communicator& hosts = peers.job->hosts();
  hosts.start_merge(&own, sizeof own, [](const void* from, void* into) {
    *static_cast<std::int64_t*>(into) += *static_cast<const std::int64_t*>(from);
  });
  hosts.wait([&] { return hosts.merged(); });
  return own;
}

}  // namespace

Array on_device(const Array& array, Device device) {
  return array.device() == device ? array : moved(array, device);
}

Meeting with_shape_of(Meeting meeting, const Array& array) {
  const Digest shape = Digest().add(array.shape).add(static_cast<std::uint64_t>(array.dtype()));
  meeting.with("elements", static_cast<double>(array.size())).with("shape and dtype", shape);
  return meeting;
}

Meeting Peers::among(Meeting meeting) const {
  if (repeats) meeting.in_passing();
  return is_everyone() ? meeting : meeting.within(team, job->rank());
}

Tensor Peers::on_all_or_none(const char* kind, FunctionRef<Tensor()> work) const {
  if (!job || (!repeats && Invocation::replays())) return work();
  Tensor result;
  job->all_or_none(among(Meeting(kind)), [&] { result = work(); });
  return result;
}

std::vector<std::vector<std::int64_t>> Peers::gather_numbers(
    const Meeting& meeting, const std::vector<std::int64_t>& own) const {
  const Received received = Invocation::receive([&] {
    job->meet(meeting);
    const std::vector<std::int64_t> all = numbers_of_team(*this, own);
    return Received(optional_array_of(from_vector(all, all.size(), {.device = Device::cpu()})),
                    false);
  });
  const std::vector<std::int64_t> all = wrap(received.first).to_vector<std::int64_t>();
  std::vector<std::vector<std::int64_t>> by_rank;
  for (auto count = all.begin(); count != all.end(); count += 1 + *count) {
    by_rank.emplace_back(count + 1, count + 1 + *count);
  }
  return by_rank;
}

Peers::Tally Peers::tally(const Meeting& meeting, std::int64_t own) const {
  const auto [total, raised] = Invocation::receive([&] {
    Array sum;
    const bool any = job->all_or_none(
        meeting, [&] { sum = Array::empty(meeting.kind(), 1, DType::Int64, Device::cpu()); });
    own = sum_of_team(*this, own);
    upload(sum, &own);
    return Received(sum, any);
  });
  Tally all{0, raised, job->meetings()};
  download(&all.total, total);
  return all;
}

CollectiveCall::CollectiveCall(const Peers& peers, Meeting kind, Tensors inputs)
    : meeting(in_these_modes(std::move(kind))),
      peers_(peers),
      inputs_(std::move(inputs)),
      number_(Invocation::remember(peers.job->meetings())) {
  if (peers.repeats && Invocation::replays()) {
    meeting.with("a checkpoint's repeat of call", Digest().add(number_));
  }
  meeting =
      peers.among(meeting.flag(std::any_of(inputs_.begin(), inputs_.end(), is_differentiated)));
}

Received CollectiveCall::receive(FunctionRef<Received()> collective) const {
  return peers_.repeats ? collective() : Invocation::receive(collective);
}

void CollectiveCall::record(const char* op, const char* backward_kind, const Tensors& results,
                            Map transposed, const Map& again) const {
  std::vector<Edge> outputs;
  outputs.reserve(results.size());
  for (const Tensor& result : results) outputs.push_back(Edge::nowhere(result));
  // The number tells the backward passes of two calls apart.
  auto derivative = [backward_kind, number = number_, outputs = std::move(outputs),
                     transposed = std::move(transposed)](NodeContext& c) {
    Tensors cotangents;
    for (const Edge& output : outputs) {
      const Tensor& g = c.cotangent(cotangents.size());
      cotangents.push_back(
          g.defined() ? g : wrap(filled(output.shape, 0, output.dtype, output.device)));
    }
    const Tensors gradients =
        transposed(Meeting(backward_kind).with("call", Digest().add(number)), cotangents);
    for (std::size_t i = 0; i < gradients.size(); ++i) c.give(i, gradients[i]);
  };
  const auto tangents = [&](std::span<const Tensor> given) {
    Tensors all(given.begin(), given.end());
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (!all[i].defined()) all[i] = repeated(0, inputs_[i]);
    }
    return again(Meeting("the tangent of a collective").with("call", Digest().add(number_)), all);
  };
  const auto linear = [&](const Tensor& tangent) { return tangents({&tangent, 1})[0]; };
  Form form{.meets = true, .repeats = peers_.repeats};
  inputs_.size() == 1 ? void(form.linear.emplace(linear)) : void(form.tangents.emplace(tangents));
  // A checkpoint drops this, so every rank replays before the node meets, whatever else it lacks.
  Tensor token;
  if (peers_.repeats && Invocation::any()) {
    token = wrap(Array::empty(op, 0, DType::Float32, results.front().device()));
  }
  record_many(op, inputs_, results, {token}, std::move(derivative), form);
}

}  // namespace shardgrad::detail
