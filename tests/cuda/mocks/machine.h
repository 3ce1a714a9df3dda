#pragma once

#include <cuda_runtime.h>

#include <deque>
#include <functional>
#include <mutex>
#include <span>

#include "controls.h"
#include "prices.h"

/// A stream is a queue that runs only when the host waits for it. A task returns false while it
/// cannot end yet, and is then tried again.
struct CUstream_st {
  int device = 0;
  bool urgent = false;
  std::deque<std::function<bool()>> tasks;
  std::uint64_t enqueued = 0;
};

/// Stand-ins for the CUDA runtime, cuBLAS and NCCL, on which the back end's own source runs without
/// a GPU. They are as unhelpful as the documentation allows, so that a missing event, barrier or
/// device guard fails a test. They show nothing about speed, or about real hardware.
///
/// SHARDGRAD_MOCKS_GPUS is the number of devices, and SHARDGRAD_MOCKS_SEED the order of work.
/// SHARDGRAD_MOCKS_MIB is the memory that they have for a process.
/// With SHARDGRAD_MOCKS_IDLE=1 nothing is computed, so that a model of any size runs in a moment.
/// With SHARDGRAD_MOCKS_REPORT=1 the process prints some counts when it ends.
namespace mocks {

/// Held by every call.
std::unique_lock<std::recursive_mutex> lock_machine();

/// A number from the environment.
int setting(const char* name, int otherwise);

int device_count();
std::size_t capacity();
int& current_device();
unsigned seed();
bool skips_work();
MockCounts& counts();
MockFaults& faults();
/// Counts a wait of the host.
void note_wait();

/// Ends the process, as a fault on a GPU ends its context.
[[noreturn]] void crash(const char* reason);

/// Device pointers are not addresses of the host, which faults if it follows one. Memory is full of
/// NaNs when it is new and when it is freed.
void* allocate(int device, std::size_t bytes);
void release(void* pointer);
/// The device whose live memory a pointer is in, or −1.
int owner_of(const void* pointer);
/// The host's address of device memory. Crashes unless all of it is live, and the device's own.
std::byte* resolve(const void* pointer, std::size_t bytes, int device);

cudaStream_t make_stream(bool urgent);
/// Blocks while the device's queue is full.
void enqueue(cudaStream_t stream, std::function<bool()> task);
/// The same for a task that computes.
void enqueue_work(cudaStream_t stream, const Work& work, std::function<bool()> task);
/// The memory that a library takes for itself. False if there is none.
bool take_workspace();
/// Runs tasks in the seed's order until `done`. False if only another process can bring that on.
bool run_until(const std::function<bool()>& done);
/// Whether all of a device's streams are empty.
bool idle(int device);
/// How many tasks have ever been enqueued.
std::uint64_t tasks_enqueued();

}  // namespace mocks
