// MPI starts only once in a process. So if this library starts it, it stays up for any later World,
// and is finalised when the process exits.

#include <dlfcn.h>
#include <array>
#include <cstdlib>
#include <thread>

#include "shardgrad/runtime/mpi/mpi_api.h"
#include "shardgrad/runtime/mpi/versions.h"
#include "shardgrad/runtime/ranks/membership.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/warn.h"

namespace shardgrad::detail {
namespace {

MPI_Comm leavers = MPI_COMM_NULL;

// Open MPI's launcher can deadlock if one rank aborts while another is inside MPI_Finalize. So a
// rank that is done waits here, where it can still be ended, until all are.
void finalize() {
  if (mpi_finalized()) return;
  MPI_Request request = MPI_REQUEST_NULL;
  if (leavers != MPI_COMM_NULL) MPI_Ibarrier(leavers, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  MPI_Finalize();
}

}  // namespace

bool mpi_finalized() {
  int answer = 0;
  MPI_Finalized(&answer);
  return answer != 0;
}

bool start_mpi() {
  if (mpi_finalized()) fail("World: MPI has been finalised, and cannot be started again");
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) return false;
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  std::atexit(finalize);
  return true;
}

bool may_call_mpi() {
  int level = MPI_THREAD_SINGLE;
  int main_thread = 0;
  MPI_Query_thread(&level);
  MPI_Is_thread_main(&main_thread);
  return level >= MPI_THREAD_SERIALIZED || main_thread != 0;
}

bool threads_may_take_turns() {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  if (level != MPI_THREAD_SERIALIZED) return level == MPI_THREAD_MULTIPLE;
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> library{};
  int length = 0;
  MPI_Get_library_version(library.data(), &length);
  // Open MPI unloads the components that it does not use.
  void* const ucx = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
  if (ucx != nullptr) dlclose(ucx);
  return ucx == nullptr || !keeps_ucx_to_one_thread(library.data());
}

void check_thread_level() {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  if (!may_call_mpi()) {
    fail(
        "World: MPI's thread level is {}, so only the thread that started MPI may make a World; "
        "make it there, or ask MPI_Init_thread for MPI_THREAD_SERIALIZED",
        level == MPI_THREAD_SINGLE ? "MPI_THREAD_SINGLE" : "MPI_THREAD_FUNNELED");
  }
  if (level < MPI_THREAD_MULTIPLE && Membership::on_another_thread()) {
    warn("thread level",
         "World: another thread has a World too, but MPI's thread level lets only one thread call "
         "it at a time; start MPI yourself, and ask MPI_Init_thread for MPI_THREAD_MULTIPLE");
  }
}

void finalize_together_with(MPI_Comm comm) { MPI_Comm_dup(comm, &leavers); }

}  // namespace shardgrad::detail
