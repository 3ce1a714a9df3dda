// A collective that never completes does not say who is missing. So before a rank ends the job it
// asks the others, point to point, and those that are waiting inside the library answer.

#include <cstdio>
#include <cstdlib>
#include <list>
#include <thread>

#include "shardgrad/runtime/mpi/mpi_api.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

constexpr int kQuestionTag = 0;
constexpr int kAnswerTag = 1;
constexpr int kAskersAnswerTag = 2;
constexpr auto kGrace = std::chrono::seconds(2);
constexpr const char* kSilence =
    "does not answer: it is outside shardgrad, or dead. A rank serves the others only from "
    "inside the library, so call world.barrier() before blocking elsewhere, as in MPI";

void post(MPI_Comm comm, int peer, int tag, const std::string& message) {
  // The job is about to end, so the message is kept for good instead of being waited for.
  static auto* const outbox = new std::list<std::string>;
  const std::string& kept = outbox->emplace_back(message);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isend(kept.data(), static_cast<int>(kept.size()), MPI_CHAR, peer, tag, comm, &request);
  MPI_Request_free(&request);
}

std::optional<std::pair<int, std::string>> receive(MPI_Comm comm, int tag) {
  int arrived = 0;
  MPI_Status status;
  MPI_Iprobe(MPI_ANY_SOURCE, tag, comm, &arrived, &status);
  if (arrived == 0) return std::nullopt;
  int length = 0;
  MPI_Get_count(&status, MPI_CHAR, &length);
  std::string message(length, '\0');
  MPI_Recv(message.data(), length, MPI_CHAR, status.MPI_SOURCE, tag, comm, MPI_STATUS_IGNORE);
  return std::pair{status.MPI_SOURCE, message};
}

}  // namespace

bool answer_roll_call(MPI_Comm comm, FunctionRef<std::string()> doing) {
  const auto question = receive(comm, kQuestionTag);
  if (question) post(comm, question->first, kAnswerTag, doing());
  return question.has_value();
}

void call_roll_and_abort(MPI_Comm comm, const std::string& reason, bool world_ended) {
  int rank = 0;
  int size = 1;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  std::vector<std::string> doing(size);
  doing[rank] = reason;
  for (int peer = 0; peer < size; ++peer) {
    if (peer != rank) post(comm, peer, kQuestionTag, reason);
  }

  // Of several ranks that ask, the lowest speaks for the job.
  bool speaks = true;
  int silent = size - 1;
  const auto deadline = std::chrono::steady_clock::now() + kGrace;
  while (silent > 0 && std::chrono::steady_clock::now() < deadline) {
    for (const int tag : {kQuestionTag, kAnswerTag, kAskersAnswerTag}) {
      while (const auto heard = receive(comm, tag)) {
        silent -= doing[heard->first].empty() ? 1 : 0;
        doing[heard->first] = heard->second;
        // It may have answered this rank's question before it came to ask its own.
        if (tag == kQuestionTag) post(comm, heard->first, kAskersAnswerTag, reason);
        speaks = speaks && (tag == kAnswerTag || heard->first > rank);
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const auto patience = std::chrono::steady_clock::now() + 2 * kGrace;
  while (!speaks && std::chrono::steady_clock::now() < patience) {
    answer_roll_call(comm, [&] { return reason; });
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  for (std::string& line : doing) {
    if (!line.empty()) continue;
    line = world_ended ? "has left its World" : kSilence;
  }
  abort_job(comm, list_by_rank(doing));
}

void abort_job(MPI_Comm comm, const std::string& lines) {
  std::fflush(nullptr);
  std::fputs(text("shardgrad: ending the job{}\n", lines).c_str(), stderr);
  if (may_call_mpi()) MPI_Abort(comm, EXIT_FAILURE);  // or else the launcher ends the others
  std::_Exit(EXIT_FAILURE);
}

}  // namespace shardgrad::detail
