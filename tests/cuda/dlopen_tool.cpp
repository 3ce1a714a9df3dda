// Stands in for a tool that takes over dlopen, and so becomes the caller that the loader sees.

#include <dlfcn.h>

extern "C" void* dlopen(const char* file, int mode) noexcept {
  void* volatile handle =
      reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_NEXT, "dlopen"))(file, mode);
  return handle;  // with a tail call, the program would still be the caller
}
