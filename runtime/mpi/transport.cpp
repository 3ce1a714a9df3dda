// Collectives as messages along the routes of ranks/route.h. MPI's own reduce-scatter is several
// times slower between local ranks, and promises no order of addition. Open MPI 4.1's nonblocking
// collectives know nothing of hosts either: between two of four ranks, its all-gather moves a
// buffer over the link 4 times, and its reduce-scatter 1.5 times.

#include <algorithm>
#include <map>

#include "shardgrad/runtime/mpi/inbox.h"

namespace shardgrad::detail {
namespace {

// The standard guarantees tags up to 32,767.
constexpr int kTags = 32000;
// A link stays busy only if several parcels are on their way at once.
constexpr std::size_t kSlotsBetweenHosts = 8;
// Open MPI sends this much over TCP without first asking the receiver, whose answer would wait
// behind its own data, and leave the link idle in one direction.
constexpr std::size_t kEagerBytes = std::size_t{60} << 10;
// Very many parcels are slow to match, and keep the link busy even if each must ask.
constexpr std::size_t kEnoughParcels = 256;
// Through shared memory Open MPI sends this much without asking. That pays for a short message,
// where the question and a system call take longer than the copying.
constexpr std::size_t kEagerBytesOnHost = 4000;
constexpr std::size_t kShortMessage = 8 * kEagerBytesOnHost;

std::size_t bytes_of(const Message& message, const Collective& collective) {
  std::size_t count = 0;
  for (const Range sections : message.sections) count += sections.size();
  return count * collective.section * element_size(collective.dtype);
}

/// What is left of one transfer.
struct Flight {
  struct Leg {
    Collective collective;
    const Stage* stage;
  };

  int tag = 0;
  /// The first is under way, with these requests and these parcels for the inbox.
  std::deque<Leg> legs;
  std::deque<MPI_Request> requests;
  std::deque<Parcel> to_combine;

  bool needs_inbox() const {
    const auto combines = [](const Leg& leg) { return leg.stage->combines; };
    return !to_combine.empty() ||
           (!legs.empty() && std::any_of(legs.begin() + 1, legs.end(), combines));
  }
};

class MpiTransfer final : public Transfer {
 public:
  MpiTransfer(Communicator& ranks, std::shared_ptr<const Flight> flight)
      : ranks_(ranks), flight_(std::move(flight)) {}

  void finish() override {
    ranks_.wait([&] { return flight_->legs.empty(); });
  }

 private:
  Communicator& ranks_;
  std::shared_ptr<const Flight> flight_;
};

class MpiTransport final : public Transport {
 public:
  MpiTransport(Communicator& ranks, MPI_Comm comm, std::vector<int> hosts,
               std::size_t message_bytes)
      : ranks_(ranks),
        comm_(comm),
        hosts_(std::move(hosts)),
        message_bytes_(message_bytes),
        inbox_(comm, message_bytes, spans_hosts() ? kSlotsBetweenHosts : 1) {
    connect({ranks.size()});
  }

  void connect(Team team) override {
    if (routes_.contains(team)) return;
    std::vector<int> hosts(team.size);
    for (int i = 0; i < team.size; ++i) hosts[i] = hosts_[team.mate(ranks_.rank(), i)];
    const int place = team.place_of(ranks_.rank());
    routes_[team] = {gather_route(hosts, place), reduction_route(hosts, place)};
  }

  std::unique_ptr<Transfer> start(std::span<const Collective> collectives) override {
    const auto flight = std::make_shared<Flight>();
    auto transfer = std::make_unique<MpiTransfer>(ranks_, flight);
    flight->tag = next_tag();
    for (const Collective& collective : collectives) {
      const Routes& routes = routes_.at(collective.team);
      const bool gathers = collective.kind == Collective::Kind::Gather;
      for (const Stage& stage : gathers ? routes.gather : routes.reduction) {
        if (stage.sends.empty() && stage.receives.empty()) continue;
        flight->legs.push_back({collective, &stage});
        for (const Message& sent : stage.sends) transfer->sent_bytes += bytes_of(sent, collective);
      }
    }
    if (flight->legs.empty()) return transfer;
    begin_leg(*flight);
    flights_.push_back(flight);
    return transfer;
  }

  void exchange(Team team, std::span<const Delivery> sends,
                std::span<const Delivery> receives) override {
    const int tag = next_tag();
    std::deque<MPI_Request> requests;
    const auto post = [&](std::span<const Delivery> deliveries,
                          MPI_Request (Parcel::*begin)(MPI_Comm, int) const) {
      for (const auto& [place, bytes] : deliveries) {
        for (std::size_t at = 0; at < bytes.size(); at += message_bytes_) {
          const std::span run = bytes.subspan(at, std::min(message_bytes_, bytes.size() - at));
          const Parcel parcel{team.mate(ranks_.rank(), place), {run}, run.size()};
          requests.push_back((parcel.*begin)(comm_, tag));
        }
      }
    };
    post(receives, &Parcel::receive);
    post(sends, &Parcel::send);
    ranks_.wait([&] {
      while (!requests.empty() && completed(requests.front())) requests.pop_front();
      return requests.empty();
    });
  }

  // The inbox serves the flights in one order on all ranks, or they could wait for each other.
  void advance() override {
    bool inbox_is_free = true;
    for (const std::shared_ptr<Flight>& flight : flights_) {
      move(*flight, inbox_is_free);
      inbox_is_free = inbox_is_free && !flight->needs_inbox();
    }
    std::erase_if(flights_, [](const auto& flight) { return flight->legs.empty(); });
  }

  bool needs_polling() const override { return !flights_.empty(); }

  // Within a host the ranks' own cores do the copying, so there is nothing to overlap.
  bool wants_poller() const override { return spans_hosts() && threads_may_take_turns(); }

 private:
  struct Routes {
    Route gather;
    Route reduction;
  };

  int next_tag() { return kFirstTransferTag + static_cast<int>(started_++ % kTags); }

  bool spans_hosts() const { return ranks_.local_size() < ranks_.size(); }

  std::vector<Parcel> pack(const Message& message, const Flight::Leg& leg) const {
    const int rank = ranks_.rank();
    std::size_t limit = leg.stage->combines ? inbox_.parcel_bytes() : message_bytes_;
    if (hosts_[leg.collective.team.mate(rank, message.peer)] != hosts_[rank]) {
      const std::size_t even = bytes_of(message, leg.collective) / kEnoughParcels / 8 * 8;
      limit = std::min(limit, std::max(kEagerBytes, even));
    } else if (bytes_of(message, leg.collective) <= kShortMessage) {
      limit = std::min(limit, kEagerBytesOnHost);
    }
    return parcels_of(message, leg.collective, rank, limit);
  }

  void begin_leg(Flight& flight) {
    const Flight::Leg& leg = flight.legs.front();
    const Stage* stage = leg.stage;
    for (const Message& message : stage->receives) {
      for (Parcel& parcel : pack(message, leg)) {
        stage->combines ? flight.to_combine.push_back(std::move(parcel))
                        : flight.requests.push_back(parcel.receive(comm_, flight.tag));
      }
    }
    for (const Message& message : stage->sends) {
      for (const Parcel& parcel : pack(message, leg)) {
        flight.requests.push_back(parcel.send(comm_, flight.tag));
      }
    }
  }

  void move(Flight& flight, bool has_inbox) {
    while (!flight.legs.empty()) {
      if (has_inbox) inbox_.take(flight.to_combine, flight.legs.front().collective, flight.tag);
      if (!flight.to_combine.empty()) return;
      for (; !flight.requests.empty(); flight.requests.pop_front()) {
        if (!completed(flight.requests.front())) return;
      }
      flight.legs.pop_front();
      if (!flight.legs.empty()) begin_leg(flight);
    }
  }

  Communicator& ranks_;
  MPI_Comm comm_;
  std::vector<int> hosts_;
  std::size_t message_bytes_;
  Inbox inbox_;
  std::map<Team, Routes> routes_;
  std::uint64_t started_ = 0;
  std::vector<std::shared_ptr<Flight>> flights_;
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport(Communicator& ranks, MPI_Comm comm,
                                              std::vector<int> hosts, std::size_t message_bytes) {
  return std::make_unique<MpiTransport>(ranks, comm, std::move(hosts), message_bytes);
}

}  // namespace shardgrad::detail
