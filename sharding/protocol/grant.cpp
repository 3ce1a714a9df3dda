#include "shardgrad/sharding/protocol/grant.h"

#include <algorithm>

#include "shardgrad/kernels/calls/copies.h"

namespace shardgrad::detail {
namespace {

void put_pieces(const Unit& unit, FullBuffer& buffer) {
  if (buffer.hollow()) return;
  std::vector<Copy> copies;
  for (std::size_t i = 0; i < unit.members.size(); ++i) {
    const Array& piece = unit.members[i].piece();
    if (piece.defined()) copies.push_back({buffer.part(unit.own_place(i)), piece});
  }
  unit.copies_beside() ? buffer.start(start_copies("gather", copies)) : copy_all("gather", copies);
}

std::pair<DType, bool> kind_of(const Unit& unit, FullBuffer::Purpose purpose) {
  return {unit.dtype, FullBuffer::would_be_hollow(unit, purpose)};
}

}  // namespace

Grant::Grant(const Site& site, const Demand& mine, const Demand& granted)
    : site_(site), mine_(mine) {
  for (const UnitSet::Entry& entry : granted.gathers) {
    gathers_.push_back(
        {site_.units.find(entry.id), !mine.gathers.contains(entry.id)   ? "another rank"
                                     : site_.residency.pinned(entry.id) ? "miss"
                                                                        : "prefetch"});
  }
  std::size_t bits = 1;
  for (const UnitSet::Entry& entry : granted.reductions) {
    const std::shared_ptr<Unit> unit = site_.units.find(entry.id);
    reductions_.push_back({{unit, site_.sums.shares(*unit, granted)}});
    bits += unit->members.size();
  }
  confirmation_.resize(bits);
  std::span<std::uint8_t> touched = confirmation().subspan(1);
  for (Reduction& reduction : reductions_) {
    reduction.touched = touched.first(reduction.unit->members.size());
    touched = touched.subspan(reduction.touched.size());
  }
}

void Grant::secure() {
  secure_gathers();
  std::vector<const Unit*> served;
  for (Reduction& reduction : reductions_) {
    site_.sums.secure(reduction);
    if (reduction.terms == nullptr) served.push_back(reduction.unit.get());
  }
  gradient_scratch_ = scratch_for(served, FullBuffer::Purpose::Gradient);
  site_.transport.follow_stream();
}

// Another rank's unit is kept too if there is room, since this rank may be about to need it.
void Grant::secure_gathers() {
  std::vector<const Unit*> served;
  for (const bool own : {true, false}) {
    for (Gather& gather : gathers_) {
      const Unit& unit = *gather.unit;
      if (mine_.gathers.contains(unit.id) != own) continue;
      const bool welcome = mine_.any(Demand::Working) && unit.role != Unit::Role::Gradients &&
                           !site_.residency.gathered(unit) &&
                           unit.budgets->gathers.fits(unit.bytes());
      if (own) site_.residency.make_room(*unit.budgets, unit.bytes());
      if (own || welcome) {
        gather.kept = std::make_unique<FullBuffer>(unit, FullBuffer::Purpose::Gather, site_.stats);
        put_pieces(unit, *gather.kept);
      } else {
        served.push_back(&unit);
      }
    }
  }
  gather_scratch_ = scratch_for(served, FullBuffer::Purpose::Gather);
}

Grant::Scratch Grant::scratch_for(std::vector<const Unit*> units,
                                  FullBuffer::Purpose purpose) const {
  std::sort(units.begin(), units.end(),
            [](const Unit* a, const Unit* b) { return a->bytes() > b->bytes(); });
  Scratch scratch;
  for (const Unit* unit : units) {
    std::unique_ptr<FullBuffer>& buffer = scratch[kind_of(*unit, purpose)];
    if (!buffer) buffer = std::make_unique<FullBuffer>(*unit, purpose, site_.stats);
  }
  return scratch;
}

std::unique_ptr<Transfer> Grant::launch(const Unit& unit, FullBuffer& buffer) const {
  const Collective gather{Collective::Kind::Gather, unit.placement.group(), buffer.data(),
                          unit.layout->section(), unit.dtype};
  return site_.transport.start({&gather, 1});
}

// The replicas each sum one part of their section and give it to the rest, so all get the same
// bits.
std::unique_ptr<Transfer> Grant::launch(const Reduction& reduction, FullBuffer& buffer) const {
  const Unit& unit = *reduction.unit;
  const Team replicas = unit.placement.replicas();
  const std::int64_t section = unit.layout->section();
  std::byte* own = buffer.data() + unit.own_section().begin * element_size(unit.dtype);
  std::vector<Collective> collectives;
  if (reduction.has_terms()) {
    collectives.push_back(
        {Collective::Kind::Sum, unit.placement.group(), buffer.data(), section, unit.dtype});
  }
  if (reduction.shares) {
    for (const auto kind : {Collective::Kind::Sum, Collective::Kind::Gather}) {
      collectives.push_back({kind, replicas, own, section / replicas.size, unit.dtype});
    }
  }
  return site_.transport.start(collectives);
}

void Grant::launch() {
  for (Gather& gather : gathers_) gather.launched = launch(*gather.unit, *gather.kept);
  for (Reduction& reduction : reductions_) reduction.launched = launch(reduction, *reduction.terms);
}

void Grant::start() {
  for (Gather& gather : gathers_) start(gather);
  for (Reduction& reduction : reductions_) start(reduction);
}

void Grant::start(Gather& gather) {
  const Unit& unit = *gather.unit;
  unit.trace("gather", gather.cause);
  FullBuffer& buffer =
      gather.kept ? *gather.kept : *gather_scratch_[kind_of(unit, FullBuffer::Purpose::Gather)];
  if (!gather.kept) {
    put_pieces(unit, buffer);
    site_.transport.follow_stream();
  }
  buffer.start(gather.launched ? std::move(gather.launched) : launch(unit, buffer));
  gather.kept ? site_.residency.admit(unit, std::move(gather.kept)) : buffer.finish();
  ++site_.stats.gathers;
}

void Grant::start(Reduction& reduction) {
  const Unit& unit = *reduction.unit;
  unit.trace("reduce", !reduction.has_terms()       ? "replicas"
                       : reduction.terms == nullptr ? "another rank"
                       : site_.sums.complete(unit)  ? "complete"
                                                    : "budget");
  site_.residency.drop(unit);
  if (reduction.terms != nullptr) {
    site_.sums.start(reduction, reduction.launched ? std::move(reduction.launched)
                                                   : launch(reduction, *reduction.terms));
  } else {
    FullBuffer& scratch = *gradient_scratch_[kind_of(unit, FullBuffer::Purpose::Gradient)];
    site_.sums.stand_in(reduction, scratch);
    site_.transport.follow_stream();
    scratch.start(launch(reduction, scratch));
    site_.sums.finish_standing_in(reduction, scratch);
  }
  ++site_.stats.reductions;
}

}  // namespace shardgrad::detail
