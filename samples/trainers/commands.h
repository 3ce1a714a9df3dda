#pragma once

// The `main` of each of the installed program's commands.
namespace samples {

int train_command(int argc, char** argv);
int classify_command(int argc, char** argv);
int generate_command(int argc, char** argv);
int spectrum_command(int argc, char** argv);

}  // namespace samples
