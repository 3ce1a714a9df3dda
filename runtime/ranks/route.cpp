#include "shardgrad/runtime/ranks/route.h"

#include <algorithm>
#include <map>

namespace shardgrad::detail {
namespace {

// Up to this many ranks exchange directly, in one stage.
constexpr std::int64_t kRadix = 8;

using Places = std::vector<int>;

std::vector<Range> runs_of(Places sections) {
  std::sort(sections.begin(), sections.end());
  std::vector<Range> runs;
  for (const int section : sections) {
    if (runs.empty() || runs.back().end != section) runs.push_back({section, section});
    ++runs.back().end;
  }
  return runs;
}

/// A rank that takes part in an exchange, and the sections that it brings.
struct Party {
  int place;
  Places sections;
};

/// Bruck's all-gather. The parties stand in a ring. Before the stage of distance d, each has the
/// sections of the d parties that end with itself, and then it gets those of the next lots of d.
void exchange(Route& route, const std::vector<Party>& ring, std::int64_t own) {
  const std::int64_t size = std::ssize(ring);
  const auto at = [&](std::int64_t i) -> const Party& { return ring[(i % size + size) % size]; };
  const auto add = [&](std::vector<Message>& to, int peer, std::int64_t last, std::int64_t count) {
    Places sections;
    for (std::int64_t i = last; i > last - count; --i) {
      sections.insert(sections.end(), at(i).sections.begin(), at(i).sections.end());
    }
    if (!sections.empty()) to.push_back({peer, runs_of(std::move(sections))});
  };
  for (std::int64_t distance = 1; distance < size; distance *= kRadix) {
    Stage& stage = route.emplace_back();
    for (std::int64_t jump = distance; jump < std::min(size, kRadix * distance); jump += distance) {
      const std::int64_t count = std::min(distance, size - jump);
      add(stage.sends, at(own + jump).place, own, count);
      add(stage.receives, at(own - jump).place, own - jump, count);
    }
  }
}

}  // namespace

Route gather_route(std::span<const int> hosts, int place) {
  std::map<int, Places> by_host;
  for (int i = 0; i < std::ssize(hosts); ++i) by_host[hosts[i]].push_back(i);
  std::size_t lanes = hosts.size();
  for (const auto& [host, places] : by_host) lanes = std::min(lanes, places.size());
  const auto lane_on = [lanes](const Places& host, std::size_t lane) {
    Places places;
    for (std::size_t i = lane; i < host.size(); i += lanes) places.push_back(host[i]);
    return places;
  };
  const Places& home = by_host[hosts[place]];
  const std::size_t seat = std::find(home.begin(), home.end(), place) - home.begin();

  Route route(1);
  if (seat >= lanes) {
    route[0].sends.push_back({home[seat % lanes], runs_of({place})});
  } else {
    for (const int other : lane_on(home, seat)) {
      if (other != place) route[0].receives.push_back({other, runs_of({other})});
    }
    std::vector<Party> agents;
    agents.reserve(by_host.size());
    for (const auto& [host, places] : by_host) {
      agents.push_back({places[seat], lane_on(places, seat)});
    }
    exchange(route, agents, std::distance(by_host.begin(), by_host.find(hosts[place])));
  }

  std::vector<Party> neighbours;
  for (const int other : home) neighbours.push_back({other, {}});
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    Places& sections = neighbours[lane].sections;
    for (const auto& [host, places] : by_host) {
      const Places more = lane_on(places, lane);
      sections.insert(sections.end(), more.begin(), more.end());
    }
  }
  exchange(route, neighbours, static_cast<std::int64_t>(seat));
  return route;
}

Route reduction_route(std::span<const int> hosts, int place) {
  Route route = gather_route(hosts, place);
  std::reverse(route.begin(), route.end());
  for (Stage& stage : route) {
    std::swap(stage.sends, stage.receives);
    // What an agent hands back at the end has the receiver's own term in it already.
    stage.combines = &stage != &route.back();
  }
  return route;
}

}  // namespace shardgrad::detail
