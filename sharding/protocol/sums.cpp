#include "shardgrad/sharding/protocol/sums.h"

#include <algorithm>

#include "shardgrad/kernels/calls/copies.h"
#include "shardgrad/kernels/calls/elementwise.h"

namespace shardgrad::detail {

bool Sums::Granted::has_terms() const {
  return std::any_of(touched.begin(), touched.end(), [](std::uint8_t bit) { return bit != 0; });
}

void Sums::add(const Unit& unit, std::size_t member, const Dims& shape, Addend addend) {
  if (!started(unit)) {
    auto buffer = std::make_unique<FullBuffer>(unit, FullBuffer::Purpose::Gradient, stats_);
    terms_[unit.id] = {std::move(buffer), std::vector<bool>(unit.members.size()),
                       pending_.insert(pending_.end(), &unit)};
    maybe_due_.insert(unit.id);
  }
  Terms& terms = terms_[unit.id];
  // The kernel may gather an operand, and in that round others may reduce this very unit.
  const Scoped adding(terms.adding, true);
  addend(terms.buffer->gradient(unit, member).as(shape), !terms.touched[member]);
  terms.touched[member] = true;
}

bool Sums::has_terms(const Unit& unit) const {
  const auto terms = terms_.find(unit.id);
  return terms != terms_.end() && !terms->second.adding;
}

UnitSet Sums::due() {
  UnitSet units;
  for (auto id = maybe_due_.begin(); id != maybe_due_.end() && !units.full();) {
    const Unit& unit = **terms_.at(*id++).place;
    if (!complete(unit)) {
      incomplete_.insert(maybe_due_.extract(unit.id));
    } else if (has_terms(unit)) {
      units.insert({unit.id, 0});
    }
  }
  return units;
}

void Sums::reconsider(std::span<const UnitId> units) noexcept {
  for (const UnitId id : units) maybe_due_.insert(incomplete_.extract(id));
}

UnitSet Sums::unreduced() const {
  UnitSet units;
  for (auto entry = terms_.begin(); entry != terms_.end() && !units.full(); ++entry) {
    if (!entry->second.adding) units.insert({entry->first, 0});
  }
  sharing_.add_apart(units);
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

// What a reducing `grad` sums is used as soon as it is complete, so that never waits.
bool Sums::shares(const Unit& unit, const Demand& granted) const {
  return unit.placement.replicated() &&
         (unit.role != Unit::Role::Gradients || sharing_.expects_last(unit.id) ||
          (granted.any(Demand::Using) && !granted.any(Demand::Working)));
}

// A piece that is apart becomes a term again, so that one transfer reduces and shares it all.
void Sums::hand_over(const Unit& unit, std::size_t member, FullBuffer& buffer) {
  const auto lands_here = [&](const Flight& flight) { return flight.unit.get() == &unit; };
  while (std::any_of(flights_.begin(), flights_.end(), lands_here)) finish_first();
  const Array& piece = unit.members[member].piece();
  const Array own = buffer.part(unit.own_place(member));
  map<functors::AddScaled>("reduce", own, {own, piece, Scalar(1.0 * unit.placement.ranks)});
  assign(piece, Scalar(0));
}

void Sums::secure(Granted& reduction) {
  const Unit& unit = *reduction.unit;
  Terms* terms = has_terms(unit) ? &terms_.at(unit.id) : nullptr;
  const bool alone = terms != nullptr && terms->buffer->hollow();
  reduction.spare_pieces.resize(unit.members.size());
  for (std::size_t i = 0; i < unit.members.size(); ++i) {
    if (unit.members[i].piece().defined() || (alone && !terms->touched[i])) continue;
    reduction.spare_pieces[i] =
        alone ? terms->buffer->gradient(unit, i) : unit.new_piece("reduce", i);
  }
  if (terms == nullptr) return;
  reduction.terms = terms->buffer.get();
  std::vector<Copy> zeros;
  for (std::size_t i = 0; i < unit.members.size() && !alone; ++i) {
    if (!terms->touched[i]) zeros.push_back({terms->buffer->gradient(unit, i)});
  }
  copy_all("reduce", zeros);
  for (std::size_t i = 0; i < unit.members.size(); ++i) {
    if (reduction.shares && sharing_.apart(unit.id, i)) {
      hand_over(unit, i, *terms->buffer);
      terms->touched[i] = true;
    }
    reduction.touched[i] = terms->touched[i] ? 1 : 0;
  }
}

std::vector<Sums::Landing> Sums::install(Granted& reduction) {
  Unit& unit = *reduction.unit;
  std::vector<Landing> landings(unit.members.size(), Landing::Nothing);
  for (std::size_t i = 0; i < landings.size(); ++i) {
    const bool apart = sharing_.apart(unit.id, i);
    if (reduction.touched[i] == 0 && !(reduction.shares && apart)) continue;
    Member& member = unit.members[i];
    // When replicas that were equal go apart, only the first keeps what they had.
    const bool keeps = reduction.shares || apart || unit.placement.replica().first();
    landings[i] = member.piece().defined() && keeps ? Landing::Add : Landing::Assign;
    if (!member.piece().defined()) member.set_piece(std::move(reduction.spare_pieces[i]));
    if (const StoragePtr storage = member.storage.lock()) storage->bump_version();
  }
  reduction.spare_pieces.clear();
  if (unit.placement.replicated() && reduction.has_terms()) {
    sharing_.note_reduction(unit.id, reduction.touched);
  }
  if (reduction.shares) sharing_.note_shared(unit.id);
  return landings;
}

Sums::Terms Sums::take(UnitId unit) {
  Terms terms = std::move(terms_.extract(unit).mapped());
  pending_.erase(terms.place);
  maybe_due_.erase(unit);
  incomplete_.erase(unit);
  return terms;
}

void Sums::start(Granted& reduction, std::unique_ptr<Transfer> transfer) {
  Terms terms = take(reduction.unit->id);
  terms.buffer->start(std::move(transfer));
  Flight& flight =
      flights_.emplace_back(Flight{reduction.unit, std::move(terms.buffer), install(reduction)});
  const Unit& unit = *flight.unit;
  if (unit.copies_beside()) {
    const std::vector<Copy> copies =
        copies_of(unit, *flight.buffer, std::exchange(flight.landings, {}));
    flight.buffer->start(start_copies("reduce", copies, 1.0 / unit.placement.ranks));
  } else if (std::find(flight.landings.begin(), flight.landings.end(), Landing::Add) !=
             flight.landings.end()) {
    unit.expect();
  }
}

void Sums::stand_in(const Granted& reduction, FullBuffer& scratch) {
  const Unit& unit = *reduction.unit;
  assign(scratch.part(reduction.has_terms() ? Range{0, unit.layout->size()} : unit.own_section()),
         Scalar(0));
  for (std::size_t i = 0; i < unit.members.size(); ++i) {
    if (reduction.shares && sharing_.apart(unit.id, i)) hand_over(unit, i, scratch);
  }
}

void Sums::finish_standing_in(Granted& reduction, FullBuffer& scratch) {
  finish_all();  // an earlier reduction of this unit must land first
  land(*reduction.unit, scratch, install(reduction));
}

std::vector<Copy> Sums::copies_of(const Unit& unit, FullBuffer& buffer,
                                  const std::vector<Landing>& landings) {
  std::vector<Copy> copies;
  for (std::size_t i = 0; i < landings.size(); ++i) {
    if (landings[i] == Landing::Nothing) continue;
    const Copy copy{unit.members[i].piece(), buffer.own_gradient(unit, i),
                    landings[i] == Landing::Add};
    // On one rank the first terms have become the piece.
    if (copy.to.storage != copy.from.storage) copies.push_back(copy);
  }
  return copies;
}

void Sums::land(const Unit& unit, FullBuffer& buffer, const std::vector<Landing>& landings) {
  buffer.finish();
  copy_all("reduce", copies_of(unit, buffer, landings), 1.0 / unit.placement.ranks);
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

void Sums::discard(const Unit& unit, std::size_t member) {
  if (!has_terms(unit)) return;
  std::vector<bool>& touched = terms_.at(unit.id).touched;
  touched[member] = false;
  if (std::find(touched.begin(), touched.end(), true) == touched.end()) take(unit.id);
}

void Sums::discard() {
  terms_.clear();
  pending_.clear();
  maybe_due_.clear();
  incomplete_.clear();
  flights_.clear();
}

}  // namespace shardgrad::detail
