#include "shardgrad/sharding/sums.h"

#include <algorithm>

#include "shardgrad/kernels/elementwise.h"

namespace shardgrad::detail {

void Sums::add(Unit& unit, std::size_t slot, const Dims& shape, Addend addend) {
  if (!unit.terms) {
    unit.terms = std::make_unique<FullBuffer>(unit, FullBuffer::Purpose::Gradient, stats_);
    unit.touched.assign(unit.slots.size(), false);
    pending_.push_back(&unit);
  }
  // The kernel may gather an operand, and in that round others may reduce this very unit.
  const Scoped adding(unit.adding, true);
  addend(unit.terms->part(unit.layout->place(slot)).as(shape), !unit.touched[slot]);
  unit.touched[slot] = true;
}

UnitSet Sums::due() const {
  UnitSet units;
  for (const Unit* unit : pending_) {
    if (has_terms(*unit) && unit->open_passes == 0) units.insert({unit->id, 0});
  }
  return units;
}

Unit* Sums::oldest(const Budgets& budgets) const {
  Unit* partial = nullptr;
  for (Unit* unit : pending_) {
    if (!has_terms(*unit) || unit->budgets.get() != &budgets) continue;
    if (unit->open_passes == 0) return unit;
    if (partial == nullptr) partial = unit;
  }
  return partial;
}

void Sums::secure(Reduction& reduction) const {
  const Unit& unit = *reduction.unit;
  reduction.spare_pieces.resize(unit.slots.size());
  for (std::size_t slot = 0; slot < unit.slots.size(); ++slot) {
    reduction.touched[slot] = has_terms(unit) && unit.touched[slot] ? 1 : 0;
    if (unit.slots[slot].piece.defined()) continue;
    reduction.spare_pieces[slot] =
        Array::empty("reduce", unit.layout->share(slot, rank_).size(), unit.dtype, unit.device);
  }
}

std::vector<Sums::Landing> Sums::install(Reduction& reduction) {
  std::vector<Landing> landings(reduction.touched.size(), Landing::Nothing);
  for (std::size_t i = 0; i < landings.size(); ++i) {
    if (reduction.touched[i] == 0) continue;
    Slot& slot = reduction.unit->slots[i];
    landings[i] = slot.piece.defined() ? Landing::Add : Landing::Assign;
    if (!slot.piece.defined()) slot.piece = std::move(reduction.spare_pieces[i]);
    if (const StoragePtr storage = slot.storage.lock()) storage->bump_version();
  }
  reduction.spare_pieces.clear();
  return landings;
}

void Sums::start(Reduction& reduction, Transport& transport) {
  Unit& unit = *reduction.unit;
  for (std::size_t slot = 0; slot < unit.slots.size(); ++slot) {
    if (!unit.touched[slot]) assign(unit.terms->part(unit.layout->place(slot)), Scalar(0));
  }
  unit.terms->start(
      transport.reduce_scatter(unit.terms->data(), unit.layout->section(), unit.dtype));
  flights_.push_back({reduction.unit, std::move(unit.terms), install(reduction)});
  std::erase(pending_, &unit);
}

void Sums::serve(Reduction& reduction, FullBuffer& scratch, Transport& transport) {
  const Unit& unit = *reduction.unit;
  assign(scratch.part({0, unit.layout->size()}), Scalar(0));
  scratch.start(transport.reduce_scatter(scratch.data(), unit.layout->section(), unit.dtype));
  finish_all();  // an earlier reduction of this unit must land first
  land(unit, scratch, install(reduction));
}

void Sums::land(const Unit& unit, FullBuffer& buffer, const std::vector<Landing>& landings) const {
  const auto hidden = PinWatcher::pause();
  buffer.finish();
  const Scalar share = 1.0 / ranks_;
  for (std::size_t slot = 0; slot < landings.size(); ++slot) {
    const Array& piece = unit.slots[slot].piece;
    const Array sum = buffer.part(unit.piece_place(slot, rank_));
    if (landings[slot] == Landing::Assign) map<functors::Mul>("reduce", piece, {sum, share});
    if (landings[slot] == Landing::Add) {
      map<functors::AddScaled>("reduce", piece, {piece, sum, share});
    }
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
  for (Unit* unit : pending_) unit->terms.reset();
  pending_.clear();
  flights_.clear();
}

}  // namespace shardgrad::detail
