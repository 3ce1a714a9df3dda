// One command as a program of its own, which the build names.

#include "trainers/commands.h"

int main(int argc, char** argv) { return samples::SHARDGRAD_COMMAND(argc, argv); }
