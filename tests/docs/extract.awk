# Writes the ```cpp blocks of Markdown files to the file `out`, as one translation unit.

/^```cpp$/ { inside = 1; whole = 0; block = sprintf("#line %d \"%s\"\n", FNR + 1, FILENAME); next }
inside && /^```$/ {
  inside = 0
  name = "block" ++blocks
  if (whole) {
    code = code "namespace " name " {\n" block "}\n"
  } else {
    code = code "namespace given {\nvoid " name "() {\n" block "}\n}\n"
  }
  next
}
inside && /^#include/ { whole = 1; includes = includes $0 "\n"; block = block "\n"; next }
inside { block = block $0 "\n" }
END { printf "#include \"given.h\"\n%s%s", includes, code > out }
