#pragma once

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <sstream>

#include "tests/samples/fixtures.h"
#include "tests/support/scratch.h"
#include "text/json.h"

namespace testing {

/// A folder with some data, in which the samples run.
class Workplace : public Scratch {
 public:
  Workplace() {
    std::string text, labelled;
    for (int i = 0; i < 23; ++i) {
      const std::string line =
          fmt::format("the {} {} {}\n", i % 2 ? "tide" : "clock", std::string(i % 4, '!'), i);
      text += line;
      labelled += (i % 2 ? "sea\t" : "land\t") + line;
    }
    write("text", text);
    write("labelled", labelled);
    std::filesystem::create_directory_symlink(fixture("gpt2"), *this / "gpt2");
    std::filesystem::create_directory_symlink(fixture("distilbert"), *this / "distilbert");
  }

  /// Makes a folder of a fixture that has only a model, and the tokenizer of "gpt2".
  void add_model(const char* name) const {
    std::filesystem::copy(fixture(name), *this / name);
    std::filesystem::copy(fixture("gpt2") / "tokenizer.json", *this / name,
                          std::filesystem::copy_options::skip_existing);
  }

  /// Whether the last sample printed this on its standard output.
  bool said(const std::string& part) const { return read("out").find(part) != std::string::npos; }

  /// Starts a sample, whose standard output and error go to the files "out" and "err".
  pid_t start(const std::string& command, int ranks = 1, bool in_terminal = false) const {
    std::string shell = "sh", flag = "-c";
    std::string line = fmt::format(
        "{} '{}'/{}", ranks > 1 ? fmt::format("'{}' -n {}", SHARDGRAD_MPIRUN, ranks) : "",
        SHARDGRAD_BIN_DIR, command);
    if (in_terminal) line = fmt::format("script -qec \"{}\" /dev/null </dev/null", line);
    line = fmt::format("cd '{}' && exec {} >out 2>err", path(), line);
    std::array<char*, 4> arguments{shell.data(), flag.data(), line.data(), nullptr};
    pid_t process = 0;
    REQUIRE(posix_spawnp(&process, "sh", nullptr, nullptr, arguments.data(), environ) == 0);
    return process;
  }

  static bool succeeds(pid_t process) {
    int status = -1;
    waitpid(process, &status, 0);
    return status == 0;
  }

  void run(const std::string& command, int ranks = 1) const {
    const bool succeeded = succeeds(start(command, ranks));
    INFO(command << "\n" << read("err"));
    REQUIRE(succeeded);
  }

  void check_refused(const std::string& command, const std::string& cause) const {
    CHECK(!succeeds(start(command)));
    INFO(command << "\n" << read("err"));
    CHECK(read("err").find(cause) != std::string::npos);
  }

  /// The step of the checkpoint in a folder, or -1.
  int saved_step(const std::string& folder) const {
    const std::string weights = *this / (folder + "/model.safetensors");
    return std::filesystem::exists(weights)
               ? std::stoi(sg::read_header(weights).metadata.at("step"))
               : -1;
  }

  bool same_weights(const std::string& a, const std::string& b) const {
    return saved_step(a) > 0 && read(a + "/model.safetensors") == read(b + "/model.safetensors");
  }

  /// The loss of each step, and the held-out loss.
  sg::Tensor losses(const std::string& metrics) const {
    std::vector<double> values;
    std::istringstream lines(read(metrics));
    for (std::string line; std::getline(lines, line);) {
      const samples::Json json = samples::Json::parse(line);
      values.push_back(json.at(json.contains("loss") ? "loss" : "val_loss"));
    }
    return sg::from_vector(values);
  }
};

}  // namespace testing
