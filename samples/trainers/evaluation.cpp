#include "trainers/evaluation.h"

#include "job/progress.h"

namespace samples {
namespace {

Score total_score(const HeldOut& held_out, std::int64_t count, const EvaluationOptions& options,
                  sg::World& world) {
  const sg::NoGrad unrecorded;
  const std::int64_t teams = world.size() / options.team_size;
  const std::int64_t batch = options.micro_batch * teams;
  const std::int64_t batches = (count - 1) / batch + 1;
  Progress progress(world, 0, batches, static_cast<double>(count) / static_cast<double>(batches),
                    "sequences", "evaluating");
  Score total;
  for (std::int64_t done = 0; done < batches; ++done) {
    const Share mine = share_of({done * batch, std::min(batch, count - done * batch)},
                                world.rank() / options.team_size, teams);
    std::vector<std::int64_t> rows(mine.count);
    for (std::int64_t i = 0; i < mine.count; ++i) {
      rows[i] = share_of({0, held_out.rows}, mine.first + i, count).first;
    }
    Score own = rows.empty() && options.team_size == 1 ? Score{} : held_out.score(rows);
    if (world.rank() % options.team_size != 0) own = {};
    const std::vector<double> sums =
        world.all_reduce(sg::from_vector(std::vector{own.predictions, own.loss, own.correct}))
            .to_vector<double>();
    total = {total.predictions + sums[0], total.loss + sums[1], total.correct + sums[2]};
    progress.step(done + 1, total.loss / total.predictions);
  }
  return total;
}

}  // namespace

void evaluate(const HeldOut& held_out, const EvaluationOptions& options, Metrics& metrics,
              sg::World& world) {
  if (held_out.rows == 0) return;
  const std::int64_t count =
      options.most_rows > 0 ? std::min(options.most_rows, held_out.rows) : held_out.rows;
  const Score total = total_score(held_out, count, options, world);

  Metrics::Figures figures;

  figures.emplace_back("val_loss", total.loss / total.predictions);
  std::string line = fmt::format("held-out loss {:.4f}", figures.back().second);
  if (held_out.has_accuracy) {
    figures.emplace_back("val_accuracy", total.correct / total.predictions);
    line += fmt::format(", accuracy {:.1f}%", 100 * figures.back().second);
  }
  if (count < held_out.rows) line += fmt::format(", on {} of {} sequences", count, held_out.rows);
  if (!options.is_last) line += fmt::format(", after step {}", options.step);
  metrics.write(options.step, figures);
  say(world, "{}", line);
}

}  // namespace samples
