#include "shardgrad/sharding/protocol/sums.h"

#include <algorithm>

#include "shardgrad/kernels/calls/elementwise.h"

namespace shardgrad::detail {
namespace {

void start_reducing(const Unit& unit, FullBuffer& buffer) {
  buffer.start(
      unit.placement->transport->reduce_scatter(buffer.data(), unit.layout->section(), unit.dtype));
}

}  // namespace

void Sums::add(const Unit& unit, std::size_t member, const Dims& shape, Addend addend) {
  if (!started(unit)) {
    auto buffer = std::make_unique<FullBuffer>(unit, FullBuffer::Purpose::Gradient, stats_);
    terms_[unit.id] = {std::move(buffer), std::vector<bool>(unit.members.size()),
                       pending_.insert(pending_.end(), &unit)};
  }
  Terms& terms = terms_[unit.id];
  // The kernel may gather an operand, and in that round others may reduce this very unit.
  const Scoped adding(terms.adding, true);
  addend(terms.buffer->part(unit.layout->place(member)).as(shape), !terms.touched[member]);
  terms.touched[member] = true;
}

bool Sums::has_terms(const Unit& unit) const {
  const auto terms = terms_.find(unit.id);
  return terms != terms_.end() && !terms->second.adding;
}

UnitSet Sums::lowest(bool only_complete) const {
  UnitSet units;
  for (auto entry = terms_.begin(); entry != terms_.end() && !units.full(); ++entry) {
    const Unit& unit = **entry->second.place;
    if (has_terms(unit) && (!only_complete || complete(unit))) units.insert({unit.id, 0});
  }
  return units;
}

const Unit* Sums::oldest(const Budgets& budgets) const {
  const Unit* partial = nullptr;
  for (const Unit* unit : pending_) {
    if (!has_terms(*unit) || unit->budgets.get() != &budgets) continue;
    if (complete(*unit)) return unit;
    if (partial == nullptr) partial = unit;
  }
  return partial;
}

void Sums::secure(Granted& reduction) const {
  const Unit& unit = *reduction.unit;
  const Terms* terms = has_terms(unit) ? &terms_.at(unit.id) : nullptr;
  reduction.spare_pieces.resize(unit.members.size());
  for (std::size_t i = 0; i < unit.members.size(); ++i) {
    reduction.touched[i] = terms != nullptr && terms->touched[i] ? 1 : 0;
    if (!unit.members[i].piece().defined()) reduction.spare_pieces[i] = unit.new_piece("reduce", i);
  }
}

std::vector<Sums::Landing> Sums::install(Granted& reduction) {
  std::vector<Landing> landings(reduction.touched.size(), Landing::Nothing);
  for (std::size_t i = 0; i < landings.size(); ++i) {
    if (reduction.touched[i] == 0) continue;
    Member& member = reduction.unit->members[i];
    landings[i] = member.piece().defined() ? Landing::Add : Landing::Assign;
    if (!member.piece().defined()) member.set_piece(std::move(reduction.spare_pieces[i]));
    if (const StoragePtr storage = member.storage.lock()) storage->bump_version();
  }
  reduction.spare_pieces.clear();
  return landings;
}

void Sums::start(Granted& reduction) {
  const Unit& unit = *reduction.unit;
  Terms& terms = terms_.at(unit.id);
  for (std::size_t i = 0; i < unit.members.size(); ++i) {
    if (!terms.touched[i]) assign(terms.buffer->part(unit.layout->place(i)), Scalar(0));
  }
  start_reducing(unit, *terms.buffer);
  flights_.push_back({reduction.unit, std::move(terms.buffer), install(reduction)});
  pending_.erase(terms.place);
  terms_.erase(unit.id);
}

void Sums::serve(Granted& reduction, FullBuffer& scratch) {
  const Unit& unit = *reduction.unit;
  assign(scratch.part({0, unit.layout->size()}), Scalar(0));
  start_reducing(unit, scratch);
  finish_all();  // an earlier reduction of this unit must land first
  land(unit, scratch, install(reduction));
}

void Sums::land(const Unit& unit, FullBuffer& buffer, const std::vector<Landing>& landings) {
  buffer.finish();
  const Scalar share = 1.0 / unit.placement->contributors;
  for (std::size_t i = 0; i < landings.size(); ++i) {
    const Array& piece = unit.members[i].piece();
    const Array sum = buffer.part(unit.own_place(i));
    if (landings[i] == Landing::Assign) map<functors::Mul>("reduce", piece, {sum, share});
    if (landings[i] == Landing::Add) map<functors::AddScaled>("reduce", piece, {piece, sum, share});
  }
}

void Sums::finish_first() {
  const Flight flight = std::move(flights_.front());
  flights_.pop_front();
  land(*flight.unit, *flight.buffer, flight.landings);
}

bool Sums::finish_one(const Budgets& budgets) {
  const auto found = std::find_if(flights_.begin(), flights_.end(), [&](const Flight& flight) {
    return flight.unit->budgets.get() == &budgets;
  });
  if (found == flights_.end()) return false;
  for (auto left = found - flights_.begin(); left >= 0; --left) finish_first();
  return true;
}

void Sums::finish_all() {
  while (!flights_.empty()) finish_first();
}

void Sums::discard() {
  terms_.clear();
  pending_.clear();
  flights_.clear();
}

}  // namespace shardgrad::detail
