// A program is a list of actions that all ranks choose alike. Within an action each rank has dice
// of its own, so the ranks run different ops and agree only on their meetings.

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "tests/sharding/support/failing.h"
#include "tests/sharding/support/models.h"
#include "tests/sharding/support/random_derivatives.h"
#include "tests/sharding/support/random_net.h"
#include "tests/support/scratch.h"

using namespace testing;

namespace {

struct Model {
  RandomNet net;
  sg::optim::SGD optimizer;
  /// It has only buffers, which may be sharded.
  sg::nn::BatchNorm1d norm;
};

/// What one rank keeps from one action to a later one.
struct Keepsakes {
  sg::Tensor graph;
  sg::Tensor gradient;
  std::optional<RandomNet> net;
};

class Program final : RandomDerivatives {
 public:
  /// It saves to `path`, which if it is sharded is the same on every rank.
  Program(std::uint64_t seed, bool sharded, std::string path)
      : RandomDerivatives(seed, sharded
                                    ? Sharding([this](const sg::Parameters&) { return options_; })
                                    : Sharding()),
        path_(std::move(path)),
        width_(dice_.among<int>({3, 7, 12})),
        options_{.unit_bytes = dice_.among<std::size_t>({0, 0, 1500, 5000, SIZE_MAX}),
                 .gather_budget = dice_.among<std::size_t>({0, 3000, 8000, kUnlimited}),
                 .gradient_budget = dice_.among<std::size_t>({0, 3000, 8000, kUnlimited})},

        kept_(world().size()) {}

  void run() {
    using Action = void (Program::*)();
    const std::vector<Action> actions{&Program::work,           &Program::work,
                                      &Program::work,           &Program::work,
                                      &Program::step,           &Program::step,
                                      &Program::zero_grad,      &Program::write,
                                      &Program::read_gradients, &Program::freeze,
                                      &Program::reducing_grad,  &Program::replace_model,
                                      &Program::all_reduce,     &Program::disagree,
                                      &Program::failing_grad,   &Program::write_in_turn,
                                      &Program::step_by_hand,   &Program::step_in_backward,
                                      &Program::save_and_load,  &Program::run_out_of_memory,
                                      &Program::fast_weights,   &Program::grad_of_view,
                                      &Program::follow_batch,   &Program::unrolled_steps,
                                      &Program::push_tangents,  &Program::share_sequence};
    add_model();
    for (int left = 6 + dice_.below(8); left > 0; --left) {
      std::rotate(models_.begin(), models_.begin() + dice_.below(models_.size()), models_.end());
      (this->*dice_.among(actions))();
      check_budgets();
    }
    for (const Model& model : models_) {
      stage_.note("last gradient", model.net.parameters().grads());
      stage_.note("last parameter", model.net.parameters());
      if (!stage_.sharded()) continue;
      expect(equal_on_all_ranks(model.net.parameters().grads()), "replicas' gradients differ");
      expect(equal_on_all_ranks(model.net.parameters()), "replicas' parameters differ");
    }
    kept_.clear();
    world().barrier();
    expect(world().stats().claimed_units == 0, "a claim outlives its graph");
    expect(world().stats().gradient_bytes == 0, "a buffer outlives its graph");
    models_.clear();
    world().barrier();
    expect(world().stats().gathered_bytes == 0, "a copy outlives its model");
    expect(world().stats().offloaded_bytes == 0, "a shard outlives its model");
  }

  const Stage& stage() const { return stage_; }
  const std::string& complaint() const { return complaint_; }

 private:
  static constexpr std::size_t kUnlimited = std::size_t{1} << 40;

  const RandomNet& net() const override { return models_.front().net; }

  void expect(bool holds, const char* complaint) {
    if (!holds && complaint_.empty()) complaint_ = complaint;
  }

  void check_budgets() {
    if (!stage_.sharded()) return;
    const sg::WorldStats stats = world().stats();
    const std::size_t gathers = shards_ * *options_.gather_budget;
    const std::size_t gradients = shards_ * *options_.gradient_budget;
    expect(stats.gathered_bytes <= gathers, "gathered units exceed their budget between ops");
    expect(stats.gradient_bytes <= gradients, "gradients exceed their budget between ops");
    // An op pins up to three units, or adds to one, while one more is served to other ranks.
    expect(stats.peak_gathered_bytes <= gathers + 4 * largest_unit_, "too much was gathered");
    expect(stats.peak_gradient_bytes <= gradients + 2 * largest_unit_, "too much was unreduced");
  }

  void add_model() {
    const RandomNet made(dice_, width_);
    options_.group_size = dice_.among(group_sizes());
    // Each rank chooses for itself.
    Dice own(dice_.seed() + world().rank());
    options_.offload =
        dice_.one_in(2) && !own.one_in(4) ? std::optional(own.among(offloads())) : std::nullopt;
    stage_.shard(made.parameters());
    ++shards_;
    largest_unit_ =
        std::max(largest_unit_, unit_sizes(made.parameters(), *options_.unit_bytes).front());
    const sg::nn::BatchNorm1d norm(
        width_, {.affine = false, .across = stage_.sharded() ? world() : sg::Ranks()});
    if (dice_.one_in(2)) {
      stage_.shard(norm.state_dict());
      ++shards_;
    }
    // With weight decay, a gradient of zeros moves a parameter and an absent one does not.
    models_.push_back(
        {made,
         sg::optim::SGD(made.parameters(), {.lr = 0.05, .momentum = 0.5, .weight_decay = 0.1}),
         norm});
  }

  void work() {
    stage_.each_rank([this, dealt = deal()](int rank) {
      Dice dice = dealt(rank);
      for (int left = dice.below(4); left > 0; --left) {
        work_alone(dice, kept_[rank]);
        check_budgets();
      }
    });
  }

  void work_alone(Dice& dice, Keepsakes& kept) {
    const RandomNet& other = models_[dice.below(models_.size())].net;
    switch (dice.below(9)) {
      case 0: {
        const sg::NoGrad unrecorded;
        const RandomNet& chosen = kept.net ? *kept.net : other;
        stage_.note("evaluation", chosen.forward(dice, chosen.input(dice)));
        if (dice.one_in(2)) kept.net.reset();
        return;
      }
      case 1: {
        const sg::Tensor loss = other.loss(dice);
        stage_.backward(loss, true);
        return stage_.backward(sg::sin(loss));
      }
      case 2:
        return attempt({"tripped"}, [&] { stage_.backward(other.loss(dice, true)); });
      case 3:
        return stage_.note("own gradient", sg::grad(other.loss(dice), other.parameters(),
                                                    {.allow_unused = true, .reduce = false}));
      case 4:
      case 5:
        // A write, or a freeze under a checkpoint, may have come between.
        if (kept.graph.defined()) {
          attempt({"written", "ran other ops"}, [&] { stage_.backward(kept.graph); });
        }
        kept.graph = other.loss(dice);
        return;
      case 6: {
        const sg::Tensor h = other.forward(dice, other.input(dice).requires_grad_());
        return stage_.backward(mean_square(net().forward(dice, h)));
      }
      default:
        return stage_.backward(other.loss(dice));
    }
  }

  void step() {
    if (dice_.one_in(2)) stage_.note("norm", sg::nn::clip_grad_norm_(parameters(), 0.5));
    models_.front().optimizer.step();
  }

  void zero_grad() { parameters().zero_grad(); }

  void freeze() { dice_.among(parameters().tensors()).requires_grad_(dice_.one_in(2)); }

  void write() {
    const sg::NoGrad unrecorded;
    const sg::Tensor target = dice_.among(parameters().tensors());
    switch (dice_.below(5)) {
      case 0:
        target.mul_(0.9);
        return;
      case 1:
        (target.dim() > 0 ? target[1] : target).fill_(0.1);
        return;
      case 2:
        target.add_(seeded(target.shape(), dice_.seed()), 0.1);
        return;
      case 3:
        return parameters().lerp_(sg::randn_like(parameters()), 0.05);
      default:
        if (const sg::Tensor gradient = target.grad(); gradient.defined()) gradient.mul_(0.5);
    }
  }

  /// One call writes several weights from each other, so the order matters.
  void write_in_turn() {
    const sg::NoGrad unrecorded;
    const sg::Parameters copies = parameters().clone();
    std::vector<sg::Tensor> sources = copies.tensors();
    for (sg::Tensor& source : sources) {
      const sg::Tensor other = dice_.among(parameters().tensors());
      if (other.shape() == source.shape()) source = other;
      if (source.shape() == sg::Dims{width_, width_} && dice_.one_in(2)) source = source.t();
    }
    parameters().lerp_(parameters().with_tensors(sources), 0.3);
  }

  void step_by_hand() {
    const sg::NoGrad unrecorded;
    for (const auto& [name, w] : parameters()) {
      if (const sg::Tensor g = w.grad(); g.defined()) w -= 0.01 * sg::tanh(g + w);
    }
  }

  /// The ranks have one loss, so that one unsharded pass can stand for all of theirs.
  void step_in_backward() {
    const sg::Tensor first = dice_.among(parameters().tensors());
    const sg::Tensor last = dice_.among(parameters().tensors());
    const sg::Tensor h = hooked(first.sum() + seeded({}, 0).requires_grad_(), [&] {
      stage_.note("gradient so far", last.grad());
      models_.front().optimizer.step();
    });
    sg::sin(h + mean_square(last)).backward();
  }

  void save_and_load() {
    sg::Parameters state = parameters();
    state.add("optimizer", models_.front().optimizer.state_dict());
    state.add("norm", models_.front().norm.state_dict());
    const sg::SaveOptions options{.max_file_bytes = dice_.among<std::size_t>({4000, kUnlimited})};
    sg::save(state, path_, options);
    freeze();
    step();
    attempt({"does not fit"}, [&] { sg::load(state, path_); });
  }

  /// A meeting fails on one rank, and is tried again.
  void run_out_of_memory() {
    const bool fails = dice_.below(world().size()) == world().rank() && stage_.sharded();
    const int allocation = 1 + dice_.below(6);
    const sg::Parameters values = parameters().with_tensors([&] {
      std::vector<sg::Tensor> tensors = parameters().tensors();
      for (sg::Tensor& tensor : tensors) tensor = 0.1 * seeded(tensor.shape(), dice_.seed());
      return tensors;
    }());
    const auto meeting = dice_.among<std::function<void()>>(
        {[&] { models_.front().optimizer.step(); }, [&] { parameters().add_(values); },
         [&] { sg::nn::clip_grad_norm_(parameters(), 0.1); }});
    world().barrier();  // or a rank that is still computing might take the failure
    if (fail_allocation(fails ? allocation : 0, meeting).thrown) meeting();
  }

  void read_gradients() {
    if (dice_.one_in(2)) return stage_.note("gradient", parameters().grads());
    // Only some ranks read, so they are sure of what they see only if the others wait.
    world().barrier();
    stage_.each_rank([this, dealt = deal()](int rank) {
      Dice dice = dealt(rank);
      if (dice.one_in(2)) return;
      stage_.note("held gradient", kept_[rank].gradient);
      kept_[rank].gradient = dice.among(parameters().tensors()).grad();
      stage_.note("one gradient", kept_[rank].gradient);
    });
    world().barrier();
  }

  /// Batch norm over the samples of all ranks, of which some have none.
  void follow_batch() {
    const sg::nn::BatchNorm1d& norm = models_.front().norm;
    std::vector<sg::Tensor> rows;
    stage_.each_rank([&, dealt = deal()](int rank) {
      Dice dice = dealt(rank);
      const sg::NoGrad unrecorded;
      const sg::Tensor h = net().forward(dice, net().input(dice));
      rows.push_back(rank > 0 && dice.one_in(3) ? h.slice(0, 0, 0) : h);
    });
    norm(sg::cat(rows));
    stage_.note("buffer", norm.state_dict());
  }

  /// One rank writes another tensor than the rest, which must throw everywhere and write nothing.
  void disagree() {
    const bool odd_one = dice_.below(world().size()) == world().rank();
    if (!stage_.sharded() || world().size() == 1) return;
    const sg::NoGrad unrecorded;
    const std::string error =
        error_of([&] { parameters()[odd_one ? "0.tall" : "1.tall"].mul_(2); });
    expect(error.find("different meetings") != std::string::npos, "a mismatch went unnoticed");
  }

  /// Drops a model, which some ranks go on using.
  void replace_model() {
    if (models_.size() == 1 && dice_.one_in(2)) return add_model();
    stage_.each_rank([this, dealt = deal()](int rank) {
      if (dealt(rank).one_in(2)) kept_[rank].net = net();
    });
    models_.erase(models_.begin());
    if (models_.empty()) add_model();
  }

  std::string path_;

  std::int64_t width_;
  sg::ShardOptions options_;

  std::vector<Model> models_;
  std::vector<Keepsakes> kept_;
  std::size_t shards_ = 0;
  std::size_t largest_unit_ = 0;
  std::string complaint_;
};

std::string compare_runs(std::uint64_t seed, const SharedScratch& folder) {
  Program unsharded(seed, false, folder / std::to_string(world().rank()));
  {
    const sg::PerRank plays_all_ranks;
    unsharded.run();
  }
  world().reset_stats();
  Program sharded(seed, true, folder / "sharded");
  sharded.run();
  const std::string difference = sharded.stage().difference_from(unsharded.stage());
  return difference.empty() ? sharded.complaint() : difference;
}

/// Runs the random program of this seed, sharded and unsharded, and returns what went wrong on
/// this rank: a result that differs, a budget that was exceeded, or something left behind.
std::string check_random_program(std::uint64_t seed, const SharedScratch& folder) {
  world().barrier();
  const std::size_t units = world().stats().units;
  const std::size_t bytes = sg::memory_stats().allocated_bytes;
  std::string complaint = compare_runs(seed, folder);
  world().barrier();
  if (complaint.empty() &&
      (world().stats().units != units || sg::memory_stats().allocated_bytes != bytes)) {
    complaint =
        fmt::format("{} units and {} bytes outlive their models", world().stats().units - units,
                    sg::memory_stats().allocated_bytes - bytes);
  }
  return complaint;
}

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoull(value) : otherwise;
}

}  // namespace

// SHARDGRAD_TEST_PROGRAMS=10000 runs more, and SHARDGRAD_TEST_SEED starts at one that failed.
TEST_CASE("random divergent programs give the unsharded result", "[ranks][programs]") {
  const std::uint64_t first = setting("SHARDGRAD_TEST_SEED", 1'000'000 * world().size());
  const std::uint64_t count = setting("SHARDGRAD_TEST_PROGRAMS", 300);
  const SharedScratch folder;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    const std::string complaint = check_random_program(seed, folder);
    CAPTURE(complaint);
    CHECK(complaint.empty());
    if (world().all_reduce(sg::full({}, complaint.empty() ? 0.0 : 1.0)).item<double>() > 0) break;
  }
}
