// The routes of a whole team, played through with no MPI.

#include "shardgrad/runtime/ranks/route.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <set>

#include "shardgrad/runtime/ranks/digest.h"
#include "tests/support/catch.h"

using namespace shardgrad::detail;

namespace {

using Hosts = std::vector<int>;
using Words = std::vector<std::uint64_t>;

Hosts even(int hosts, int ranks_a_host) {
  Hosts of_rank(static_cast<std::size_t>(hosts) * ranks_a_host);
  for (std::size_t i = 0; i < of_rank.size(); ++i) of_rank[i] = static_cast<int>(i) / ranks_a_host;
  return of_rank;
}

std::uint64_t term_of(int rank, int section) { return Digest().add(rank).add(section).value(); }

/// Every rank's buffer of one word a section, and what its messages came to.
class Play {
 public:
  Play(const Hosts& hosts, Route (*route_of)(std::span<const int>, int)) : hosts_(hosts) {
    const int size = static_cast<int>(hosts.size());
    for (int rank = 0; rank < size; ++rank) {
      Rank& one = ranks.emplace_back(Rank{route_of(hosts, rank)});
      for (int section = 0; section < size; ++section) one.buffer.push_back(term_of(rank, section));
    }
    for (bool moved = true; moved;) {
      moved = false;
      for (int rank = 0; rank < size; ++rank) moved = move(rank) || moved;
    }
    for (const Rank& rank : ranks) REQUIRE(rank.stage == rank.route.size());
    for (const auto& [pair, queue] : wires_) REQUIRE(queue.empty());
  }

  struct Rank {
    Route route;
    Words buffer{};
    std::size_t stage = 0;
    bool has_sent = false;
    std::size_t messages = 0;  ///< Sent and received.
  };
  std::vector<Rank> ranks;
  /// How many sections went from one host to another.
  std::size_t crossings = 0;

 private:
  static std::vector<std::int64_t> sections_of(const Message& message) {
    std::vector<std::int64_t> sections;
    for (const Range run : message.sections) {
      for (std::int64_t i = run.begin; i < run.end; ++i) sections.push_back(i);
    }
    return sections;
  }

  bool move(int own) {
    Rank& rank = ranks[own];
    if (rank.stage == rank.route.size()) return false;
    const Stage& stage = rank.route[rank.stage];
    if (!std::exchange(rank.has_sent, true)) {
      for (const Message& message : stage.sends) {
        Words& words = wires_[{own, message.peer}].emplace_back();
        for (const std::int64_t i : sections_of(message)) words.push_back(rank.buffer[i]);
        if (hosts_[own] != hosts_[message.peer]) crossings += words.size();
      }
      return true;
    }
    const auto missing = [&](const Message& one) { return wires_[{one.peer, own}].empty(); };
    if (std::any_of(stage.receives.begin(), stage.receives.end(), missing)) return false;
    for (const Message& message : stage.receives) {
      std::deque<Words>& wire = wires_[{message.peer, own}];
      std::size_t next = 0;
      for (const std::int64_t i : sections_of(message)) {
        rank.buffer[i] = (stage.combines ? rank.buffer[i] : 0) + wire.front().at(next++);
      }
      wire.pop_front();
    }
    rank.messages += stage.sends.size() + stage.receives.size();
    ++rank.stage;
    rank.has_sent = false;
    return true;
  }

  const Hosts& hosts_;
  std::map<std::pair<int, int>, std::deque<Words>> wires_;
};

/// Returns the most messages that a rank sends and receives.
std::size_t check_routes(const Hosts& hosts) {
  const int size = static_cast<int>(hosts.size());
  const Play gather(hosts, gather_route);
  const Play reduction(hosts, reduction_route);
  Words owned;
  Words sums(size);
  Words reduced;
  for (int section = 0; section < size; ++section) {
    owned.push_back(term_of(section, section));
    for (int rank = 0; rank < size; ++rank) sums[section] += term_of(rank, section);
    reduced.push_back(reduction.ranks[section].buffer[section]);
  }
  CHECK((reduced == sums));
  CHECK(std::all_of(gather.ranks.begin(), gather.ranks.end(),
                    [&](const Play::Rank& rank) { return rank.buffer == owned; }));
  const std::size_t other_hosts = std::set(hosts.begin(), hosts.end()).size() - 1;
  CHECK(gather.crossings == other_hosts * size);
  CHECK(reduction.crossings == other_hosts * size);
  std::size_t most = 0;
  for (const Play::Rank& rank : gather.ranks) most = std::max(most, rank.messages);
  return most;
}

}  // namespace

TEST_CASE("a section enters each other host once, however the ranks are placed") {
  const Hosts hosts =
      GENERATE(even(1, 1), even(1, 3), even(1, 9), even(1, 70), even(2, 4), even(5, 1), even(11, 3),
               even(3, 10), Hosts{4, 9, 4, 9, 4, 9}, Hosts{0, 0, 0, 1},
               Hosts{0, 0, 0, 1, 1, 1, 1, 1}, Hosts{2, 0, 1, 1, 0, 2, 2, 2, 0, 2, 2, 2, 2, 2, 2});
  CAPTURE(hosts);
  check_routes(hosts);
}

TEST_CASE("a rank's messages grow with the logarithm of the ranks", "[messages][large]") {
  // Each factor of 8 adds 7 messages in each direction.
  CHECK(check_routes(even(1, 8)) == 2 * 7);
  CHECK(check_routes(even(8, 8)) == 2 * 14);
  CHECK(check_routes(even(32, 8)) == 2 * 17);
  CHECK(check_routes(even(125, 8)) == 2 * 22);
}
