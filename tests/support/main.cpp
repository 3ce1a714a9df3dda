// Runs Catch2 on every rank. The first rank on which a case fails ends the job when that case is
// over or stuck, so a failure anywhere fails the test and nothing hangs.

#if SHARDGRAD_CATCH_MAJOR >= 3
#include <catch2/catch_session.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
using Listener = Catch::EventListenerBase;
#else
#define CATCH_CONFIG_RUNNER
#define CATCH_CONFIG_NO_POSIX_SIGNALS
#include <catch2/catch.hpp>
using Listener = Catch::TestEventListenerBase;
#endif

#include <cstdlib>
#include <iostream>

#include "tests/support/testing.h"

namespace {

std::optional<sg::World> shared_world;

struct FreshStart : Listener {
  using Listener::Listener;

  void sectionStarting(const Catch::SectionInfo& section) override {
    Listener::sectionStarting(section);
    if (depth++ > 0) return;
    sg::set_default_dtype(sg::DType::Float64);
    sg::manual_seed(0);
  }

  void sectionEnded(const Catch::SectionStats& stats) override {
    Listener::sectionEnded(stats);
    --depth;
  }

  void testCaseEnded(const Catch::TestCaseStats& stats) override {
    Listener::testCaseEnded(stats);
    if (!shared_world || shared_world->size() == 1 || stats.totals.assertions.allOk()) return;
    std::cout << "rank " << shared_world->rank() << " failed" << std::endl;
    std::_Exit(EXIT_FAILURE);
  }

  int depth = 0;
};

}  // namespace

CATCH_REGISTER_LISTENER(FreshStart)

sg::World& testing::world() {
  if (!shared_world) shared_world.emplace();
  return *shared_world;
}

int main(int argc, char** argv) {
  setenv("SHARDGRAD_TIMEOUT", "120", 0);
  // The tests run on the CPU unless they are told otherwise, and then every one of them does.
  setenv("SHARDGRAD_DEVICE", "cpu", 0);
  if (std::string(std::getenv("SHARDGRAD_DEVICE")) != "cpu" ||
      std::getenv("OMPI_COMM_WORLD_SIZE") || std::getenv("PMI_SIZE")) {
    testing::world();
  }
  Catch::Session runner;
#if SHARDGRAD_CATCH_MAJOR >= 3
  // By default each rank would shuffle the cases in its own way.
  runner.configData().runOrder = Catch::TestRunOrder::Declared;
#else
  runner.configData().warnings = Catch::WarnAbout::NoTests;  // A filter that matches none fails.
#endif
  const int failures = runner.run(argc, argv);
  shared_world.reset();
  return failures;
}
