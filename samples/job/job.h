#pragma once

#include <fmt/format.h>
#include <shardgrad/shardgrad.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <string_view>

#include "job/flags.h"

namespace samples {

namespace sg = shardgrad;

/// A sample's `main`: adds --device and --threads to the flags, parses them, starts the World,
/// says on standard error where it runs, and calls `body`.
///
/// Whichever ranks throw, the job prints one message, and the result is the exit status.
int run_job(int argc, char** argv, Flags& flags, const std::function<void(sg::World&)>& body);

/// What this rank's host is called.
std::string host_name();

/// How many of the ranks are on this one's host. Every rank must call this.
int ranks_on_host(sg::World& world);

/// What each of some ranks needs of something that they share.
struct Need {
  double bytes;
  int ranks;
  double room;
  std::string kind, place;
  /// How to need less.
  std::string advice;
};

/// A message if there is too little, and else nothing.
std::string shortage(const Need& need);

/// For the memory of each rank's device. Every rank must call this.
Need device_need(double bytes, std::string advice, sg::World& world);

/// Refuses a job that has a shortage of that, since on the CPU the system would end it with no
/// message.
void require_memory(double bytes, std::string advice, sg::World& world);

/// Prints a line on rank 0.
template <class... Args>
void say(const sg::World& world, fmt::format_string<Args...> pattern, Args&&... args) {
  if (world.rank() != 0) return;
  fmt::print("{}\n", fmt::format(pattern, std::forward<Args>(args)...));
  std::fflush(stdout);
}

/// A run of items.
struct Share {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// One of `parts` runs that differ in length by at most one and together make up `whole`.
inline Share share_of(Share whole, std::int64_t part, std::int64_t parts) {
  const std::int64_t longer = whole.count % parts;
  return {whole.first + part * (whole.count / parts) + std::min(part, longer),
          whole.count / parts + (part < longer ? 1 : 0)};
}

/// This rank's run of `count` items.
inline Share share_of(std::int64_t count, const sg::World& world) {
  return share_of({0, count}, world.rank(), world.size());
}

}  // namespace samples
