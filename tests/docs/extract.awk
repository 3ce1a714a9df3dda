# Writes the ```cpp blocks of Markdown files to the current folder: each whole program to a file of
# its own, and the rest to fragments.cpp. Prints the programs' names, as a list for CMake.

FNR == 1 { page = FILENAME; sub(/.*\//, "", page); sub(/\.md$/, "", page); programs = 0 }
/^```cpp$/ { inside = 1; whole = 0; block = sprintf("#line %d \"%s\"\n", FNR + 1, FILENAME); next }
inside && /^```$/ {
  inside = 0
  if (whole) {
    name = "docs_" page "_" ++programs
    printf "%s", block > (name ".cpp")
    printf "%s%s", separator, name
    separator = ";"
  } else {
    fragments = fragments "void fragment" ++count "() {\n" block "}\n"
  }
  next
}
inside { block = block $0 "\n"; if (/^#include/) whole = 1 }
END { printf "#include \"given.h\"\nnamespace given {\n%s}\n", fragments > "fragments.cpp" }
