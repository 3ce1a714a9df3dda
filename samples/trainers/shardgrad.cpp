// The installed program, whose first argument names a command.

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <string>

#include "trainers/commands.h"

namespace {

struct Command {
  std::string_view name;
  int (*main)(int, char**);
  const char* summary;
};

constexpr std::array kCommands{
    Command{"train", samples::train_command, "Train a language model, or fine-tune one"},
    Command{"classify", samples::classify_command, "Fine-tune an encoder to classify texts"},
    Command{"generate", samples::generate_command, "Continue a text with a language model"},
    Command{"spectrum", samples::spectrum_command,
            "Find the top eigenvalues of a language model's Hessian"}};

void print_usage(std::FILE* to) {
  fmt::print(to, "Usage: [mpirun -n RANKS] shardgrad COMMAND [FLAGS]\n\nCommands:\n");
  for (const Command& command : kCommands) {
    fmt::print(to, "  {:10}{}\n", command.name, command.summary);
  }
  fmt::print(to,
             "\n`shardgrad COMMAND --help` lists its flags, and `shardgrad --version` prints the "
             "version.\n");
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view word = argc > 1 ? argv[1] : "";
  for (const Command& command : kCommands) {
    if (word != command.name) continue;
    std::string name = fmt::format("shardgrad {}", word);
    argv[1] = name.data();
    return command.main(argc - 1, argv + 1);
  }
  if (word == "--version") {
    fmt::print("shardgrad {}\n", SHARDGRAD_VERSION);
  } else if (word == "--help" || word == "-h") {
    print_usage(stdout);
  } else {
    if (argc > 1) fmt::print(stderr, "shardgrad: there is no command '{}'\n", word);
    print_usage(stderr);
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
