// The plain functions that decide what is grouped, granted, fetched and evicted. None needs MPI.

#include <algorithm>
#include <random>

#include "shardgrad/sharding/policy/demand.h"
#include "shardgrad/sharding/policy/eviction.h"
#include "shardgrad/sharding/policy/grouping.h"
#include "shardgrad/sharding/policy/order.h"
#include "shardgrad/sharding/policy/pass_plan.h"
#include "shardgrad/sharding/policy/prefetch_trigger.h"
#include "shardgrad/sharding/policy/sharing.h"
#include "shardgrad/sharding/units/layout.h"
#include "tests/support/catch.h"

using namespace shardgrad::detail;

namespace {

using Groups = std::vector<std::vector<std::size_t>>;
using Ids = std::vector<UnitId>;

Ids ids_of(const UnitSet& units) {
  Ids ids;
  for (const UnitSet::Entry& entry : units) ids.push_back(entry.id);
  return ids;
}

Demand wanting(Standing standing, UnitId gather, std::uint64_t flags = Demand::Working) {
  Demand demand;
  demand.standing = standing;
  demand.gathers.insert({gather, 0});
  demand.flags = flags;
  return demand;
}

void run_step(Order& order, const Ids& units) {
  for (const UnitId unit : units) order.use(unit);
  order.meet();
}

}  // namespace

TEST_CASE("units follow the tree of names") {
  const std::vector<NamedSize> model{{"embedding", 300}, {"h.0.a", 60}, {"h.0.b", 40},
                                     {"h.1.a", 60},      {"h.1.b", 40}, {"norm.weight", 10},
                                     {"norm.bias", 10},  {"empty", 0}};
  CHECK(form_units(model, 0) == Groups{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}});
  CHECK(form_units(model, 100) == Groups{{0}, {1, 2}, {3, 4}, {5, 6, 7}});
  CHECK(form_units(model, 230) == Groups{{0}, {1, 2, 3, 4, 5, 6, 7}});
  CHECK(form_units(model, SIZE_MAX) == Groups{{0, 1, 2, 3, 4, 5, 6, 7}});
  CHECK(form_units({}, 100).empty());
}

TEST_CASE("a name may be both a leaf and a branch") {
  const std::vector<NamedSize> model{{"a", 8}, {"a.b", 8}, {"a.", 8}, {"", 8}};
  CHECK(form_units(model, 0) == Groups{{0}, {1}, {2}, {3}});
}

TEST_CASE("the ranks' pieces tile each tensor") {
  const int ranks = GENERATE(1, 2, 3, 7, 1000);
  const std::vector<std::int64_t> sizes{1, 0, 100, 33, (std::int64_t{1} << 33) + 5};
  const Layout layout(sizes, ranks);
  CHECK(layout.size() == layout.section() * ranks);
  std::int64_t end = 0;
  for (std::size_t member = 0; member < sizes.size(); ++member) {
    CHECK(layout.place(member).begin >= end);
    end = layout.place(member).end;
    std::int64_t covered = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      REQUIRE(layout.piece(member, rank).begin == covered);
      covered = layout.piece(member, rank).end;
    }
    CHECK(covered == sizes[member]);
  }
  CHECK(end <= layout.size());
}

TEST_CASE("a round grants the laggard, and all that tie with it") {
  const Demand ahead = wanting({0, 0, 5}, 10);
  const Demand behind = wanting({0, 0, 4}, 8);
  CHECK(ids_of(merge(ahead, behind).gathers) == Ids{8});
  CHECK(ids_of(merge(wanting({0, 0, 4}, 12), behind).gathers) == Ids{8, 12});
  CHECK(ids_of(merge(wanting({1, 0, -9}, 2), ahead).gathers) == Ids{10});
  CHECK(ids_of(merge(wanting(Standing::first(), 3), behind).gathers) == Ids{3});
}

TEST_CASE("a meeting is settled only when no rank works and nothing is due") {
  Demand waiting;
  waiting.standing = Standing::last();
  CHECK(merge(waiting, waiting).settled());
  CHECK_FALSE(merge(waiting, wanting({}, 0)).settled());
  Demand owing = waiting;
  owing.reductions.insert({1, 0});
  CHECK_FALSE(merge(waiting, owing).settled());
}

TEST_CASE("demands merge alike in any order, even beyond a round's capacity") {
  std::mt19937 engine(1);
  std::vector<Demand> demands;
  demands.reserve(40);
  for (UnitId unit = 0; unit < 40; ++unit) {
    demands.push_back(wanting({0, 0, static_cast<std::int64_t>(unit % 2)}, unit, 1U << unit % 5));
  }
  for (int trial = 0; trial < 20; ++trial) {
    std::vector<Demand> left = demands;
    while (left.size() > 1) {
      std::shuffle(left.begin(), left.end(), engine);
      left.front() = merge(left.front(), left.back());
      left.pop_back();
    }
    CHECK(ids_of(left[0].gathers) == Ids{0, 2, 4, 6, 8, 10, 12, 14});
    CHECK(left[0].flags == 31);
  }
}

TEST_CASE("positions follow execution order, and alternatives share one") {
  Order order;
  run_step(order, {8, 2, 6});
  run_step(order, {8, 4, 6});
  CHECK(order.position(8) < order.position(2));
  CHECK(order.position(2) == order.position(4));
  CHECK(order.position(4) < order.position(6));

  const std::int64_t last = order.position(6);
  run_step(order, {8, 6});
  CHECK(order.position(6) == last);
}

TEST_CASE("standings rise through a step, and start over at a meeting") {
  Order order;
  const Ids units{0, 2, 4, 6, 8, 10, 12, 14};
  std::vector<Standing> standings;
  for (int pass = 0; pass < 2; ++pass) {
    for (const UnitId unit : units) {
      order.use(unit);
      standings.push_back(order.standing());
    }
  }
  order.begin_pass();
  for (auto unit = units.rbegin(); unit != units.rend(); ++unit) {
    order.retrace(*unit, true);
    standings.push_back(order.standing());
  }
  order.end_pass();
  standings.push_back(order.standing());
  CHECK(std::adjacent_find(standings.begin(), standings.end(), std::greater_equal<>()) ==
        standings.end());
  order.meet();
  CHECK(order.standing() < standings.front());
}

TEST_CASE("the guess at the next unit tells the two uses of a tied weight apart") {
  Order order;
  run_step(order, {0, 2, 4, 0, 6});
  std::vector<Ids> guesses;
  for (const UnitId unit : {0, 2, 4, 0, 6}) {
    order.use(unit);
    guesses.push_back(order.guess_next(3));
  }
  CHECK(guesses == std::vector<Ids>{{2, 4, 0}, {4, 0, 6}, {0, 6}, {6}, {}});
}

TEST_CASE("a guess goes no further where the order keeps changing") {
  Order order;
  run_step(order, {0, 2, 4, 0, 2, 4});  // as a critic sees real and fake samples
  for (const UnitId unit : {0, 2, 4, 0}) order.use(unit);
  CHECK(order.guess_next(8) == Ids{2, 4});
  for (const UnitId unit : {2, 4}) order.use(unit);
  CHECK(order.guess_next(8) == Ids{0});
}

TEST_CASE("replicas expect the last reduction once two periods have had as many") {
  Sharing sharing;
  const auto period = [&](int reductions) {
    std::vector<int> expected;
    for (int i = 1; i <= reductions; ++i) {
      if (sharing.expects_last(7)) expected.push_back(i);
      sharing.note_reduction(7, std::array<std::uint8_t, 2>{1, 0});
    }
    CHECK((sharing.apart(7, 0) && !sharing.apart(7, 1)));
    sharing.note_shared(7);
    sharing.note_use();
    sharing.note_use();  // a period with no reduction does not count
    return expected;
  };
  CHECK(period(3).empty());
  CHECK(period(3).empty());
  CHECK(period(3) == std::vector{3});
  CHECK(period(5) == std::vector{3});
  CHECK(period(5).empty());
  CHECK(period(5) == std::vector{5});
}

TEST_CASE("what no graph needs is evicted first, and then what is needed last") {
  const std::vector<Prospect> in_order{{.last_use = 8},
                                       {.last_use = 9},
                                       {.claimed = true, .last_claim = 1, .last_use = 7},
                                       {.claimed = true, .last_claim = 2, .last_use = 6},
                                       {.claimed = true, .next_read = 50, .last_use = 5},
                                       {.claimed = true, .next_read = 3, .last_use = 4}};
  for (std::size_t i = 0; i < in_order.size(); ++i) {
    for (std::size_t j = 0; j < in_order.size(); ++j) {
      CHECK(evicted_before(in_order[i], in_order[j]) == (i < j));
    }
  }
}

TEST_CASE("a prefetch waits for all of an op's operands, and comes once for each move") {
  PrefetchTrigger trigger;
  const auto op = [&](const Ids& units) {
    std::vector<bool> fired;
    for (std::size_t i = 0; i < units.size(); ++i) trigger.hold();
    for (const UnitId unit : units) {
      trigger.acquire();
      trigger.move_to(unit);
      fired.push_back(trigger.fire());
    }
    for (std::size_t i = 0; i < units.size(); ++i) trigger.release();
    return fired;
  };
  CHECK(op({1, 2}) == std::vector{false, true});
  CHECK(op({2}) == std::vector{false});
  trigger.hold();  // by an op that throws
  trigger.release();
  trigger.restart();
  CHECK(op({2}) == std::vector{true});
}

TEST_CASE("an inner pass reads before the rest of the pass around it") {
  Passes passes;
  passes.begin({{{0, 1, true, true}, {0, 2, true, true}, {1, 3, true}}, {{0, 9, true}}});
  passes.note_read(2);
  CHECK(!passes.reads_before(1));
  passes.begin({{{0, 4, true}, {1, 4, true}}, {}});
  CHECK(passes.reads_before(4) == 0U);
  CHECK(passes.reads_before(3) == 3U);
  CHECK(passes.add_to(9));
  passes.end();
  passes.innermost().task_finished(0);
  CHECK(!passes.add_to(9));
}
