#include "trainers/model_spectrum.h"

#include "job/job.h"
#include "job/limits.h"
#include "job/refuse.h"
#include "trainers/commands.h"
#include "trainers/lanczos.h"

namespace samples {
namespace {

/// The Hessian of the mean loss of the rows' counted tokens, times v.
sg::Parameters product(const sg::models::CausalLM& model, std::span<const Sequence> rows,
                       const sg::Parameters& v, std::int64_t accum, sg::World& world) {
  const Share mine = share_of(std::ssize(rows), world);
  // A product is averaged over ranks, whose shares may differ in size.
  const double divisor = static_cast<double>(counted(rows)) / world.size();
  const std::int64_t parts = std::min(accum, (std::ssize(rows) - 1) / world.size() + 1);
  sg::Parameters sum;
  for (std::int64_t part = 0; part < parts; ++part) {
    const Share share = share_of(mine, part, parts);
    // It is also a meeting, so a rank with no row joins it with a loss of zero.
    const sg::Tensor loss = share.count > 0
                                ? exact_loss(model, rows.subspan(share.first, share.count), divisor)
                                : 0 * exact_loss(model, rows.first(1));
    const sg::Parameters term = sg::hvp(loss, model.parameters(), v);
    if (part == 0) {
      sum = term;
    } else {
      sum.add_(term);
    }
  }
  return sum;
}

double mean_loss(const sg::models::CausalLM& model, std::span<const Sequence> rows,
                 sg::World& world) {
  const sg::NoGrad unrecorded;
  const Share mine = share_of(std::ssize(rows), world);
  double sum = 0;
  for (std::int64_t i = 0; i < mine.count; ++i) {
    sum += summed_loss(model, rows.subspan(mine.first + i, 1)).total.item<double>();
  }
  return world.all_reduce(sg::from_vector(std::vector{sum})).item<double>() /
         static_cast<double>(counted(rows));
}

/// The largest residual, as a share of the largest value.
double error_of(const std::vector<Eigenvalue>& top) {
  double residual = 0, scale = 0;
  for (const Eigenvalue& one : top) {
    residual = std::max(residual, one.residual);
    scale = std::max(scale, std::abs(one.value));
  }
  return residual == 0 ? 0 : residual / scale;
}

void print_top(Lanczos& lanczos, const SpectrumSettings& s, std::int64_t iterations,
               const sg::World& world) {
  std::vector<Eigenvalue> top;
  bool settled = false;
  for (std::int64_t done = 1; done <= iterations && !settled; ++done) {
    settled = !lanczos.step();
    if (settled) break;
    top = lanczos.estimates();
    top.resize(std::min(std::ssize(top), s.top));
    settled = std::ssize(top) == s.top && error_of(top) <= s.tolerance;
    say(world, "product {}: the largest is {:.6g}, and the relative residual {:.1e}", done,
        top[0].value, error_of(top));
  }
  say(world, "{:>20} {:>10}", "eigenvalue", "residual");
  const int digits = s.dtype == "float64" ? 13 : 7;
  for (const Eigenvalue& one : top) {
    say(world, "{:20.{}g} {:10.1e}", one.value, digits, one.residual);
  }
  if (!settled) {
    refuse("{} products do not bring {} eigenvalues within --tolerance {}; raise --iterations",
           iterations, s.top, s.tolerance);
  }
}

}  // namespace

void SpectrumSettings::declare(Flags& flags) {
  flags.text("--model", model, "A Hugging Face folder of a language model");
  flags.text("--data", data, "What its loss is taken on, as for training");
  reading.declare(flags);
  flags.integer("--seq-len", seq_len, "Tokens in a sequence; for examples, by default all that fit",
                1, kMostSize);
  flags.integer("--sequences", sequences, "How many of the first sequences to take; 0 for all", 0);
  flags.integer("--accum", accum, "Micro-batches that a rank splits its share into");
  flags.toggle("--recompute", recompute, "Compute each block's activations again, to save memory");
  flags.choice("--dtype", dtype, "The type of the parameters", {"float32", "float64"});
  flags.integer("--top", top, "How many eigenvalues to find", 1, 500);
  flags.integer("--vectors", vectors, "The most vectors in the basis; by default 4 x --top", 4,
                2000);
  flags.number("--tolerance", tolerance, "The residual to reach, over the largest eigenvalue");
}

void SpectrumSettings::check(const Flags& flags) const {
  if (flags.given("--model")) {
    if (model.empty()) refuse("--model is empty; give a folder");
    if (data.empty()) refuse("--model needs some text to take its loss on: add --data");
    if (flags.given("--vectors") && vectors < 2 * top) {
      refuse("--vectors is {}, and must be at least twice --top, which is {}", vectors, top);
    }
    return;
  }
  for (const char* flag :
       {"--data", "--data-format", "--long-examples", "--seq-len", "--sequences", "--accum",
        "--recompute", "--dtype", "--top", "--vectors", "--tolerance"}) {
    if (flags.given(flag)) refuse("{} is for a pretrained model: add --model", flag);
  }
}

void print_model_spectrum(const Flags& flags, SpectrumSettings s, std::int64_t iterations,
                          sg::World& world) {
  const sg::DType dtype = s.dtype == "float64" ? sg::DType::Float64 : sg::DType::Float32;
  const auto language =
      LanguageModel::from_pretrained(s.model, {.dtype = dtype, .recompute = s.recompute});
  const sg::models::CausalLM& model = language.model;
  const TokenFile tokens = tokenise(s.data, s.reading.data_format(), language, {}, world);
  s.seq_len = sequence_length(flags, s.seq_len, tokens, model.config());
  const Corpus corpus = corpus_of(tokens, s.data, s.seq_len, s.reading, world);
  if (corpus.size() == 0) refuse("{} is too short: it has one token, and none to predict", s.data);
  std::vector<Sequence> rows(s.sequences > 0 ? std::min(s.sequences, corpus.size())
                                             : corpus.size());
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = corpus[i];

  const sg::Parameters parameters = model.parameters();
  if (!flags.given("--vectors")) s.vectors = 4 * s.top;
  // Beside the basis there are the weights and the next vector, and what a restart makes.
  const std::int64_t held = 2 + (iterations > s.vectors ? s.vectors + s.vectors / 2 : iterations);
  const auto bytes = static_cast<double>(parameters.numel() * sg::element_size(dtype));
  require_memory(static_cast<double>(held) * bytes / world.size(),
                 "lower --top or --vectors, or run it on more hosts", world);
  sg::shard(parameters, world, {.unit_bytes = block_bytes(model)});
  say(world, "{} parameters, with a loss of {:.6f} on {} tokens, in {} of {} sequences",
      parameters.numel(), mean_loss(model, rows, world), counted(rows), rows.size(), corpus.size());

  Lanczos lanczos([&](const sg::Parameters& v) { return product(model, rows, v, s.accum, world); },
                  sg::randn_like(parameters), s.vectors);
  print_top(lanczos, s, iterations, world);
}

int spectrum_command(int argc, char** argv) {
  std::int64_t iterations = 200;
  SpectrumSettings settings;
  Flags flags("Finds the largest eigenvalues of the Hessian of a language model's loss.");
  settings.declare(flags);
  flags.integer("--iterations", iterations, "The most Hessian-vector products to take");
  return run_job(argc, argv, flags, [&](sg::World& world) {
    if (!flags.given("--model")) refuse("--model is required; --help lists the flags");
    settings.check(flags);
    print_model_spectrum(flags, settings, iterations, world);
  });
}

}  // namespace samples
