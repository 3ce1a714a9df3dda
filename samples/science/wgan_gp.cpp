// A Wasserstein GAN with a gradient penalty (Gulrajani and others, 2017) learns to draw a spot of
// light. The penalty holds the convolutional critic's gradient norm near 1, and is itself trained
// through that gradient.

#include "job/job.h"
#include "science/picture.h"

namespace {

namespace sg = shardgrad;
namespace nn = sg::nn;

constexpr std::int64_t kSide = 16;
constexpr std::int64_t kLatent = 4;
constexpr std::int64_t kBatch = 32;
constexpr int kCriticSteps = 3;
constexpr double kPenalty = 10;
constexpr double kTolerance = 0.15;

/// [count, 1, kSide, kSide] pictures of one spot each, anywhere away from the edge.
sg::Tensor real_images(std::int64_t count) {
  const sg::Tensor centres = 4 + (kSide - 9) * sg::rand({2, count, 1, 1});
  const sg::Tensor profiles = sg::exp(-(sg::arange(kSide) - centres).square() / 10);
  return profiles[0].unsqueeze(-1) * profiles[1].unsqueeze(-2);
}

sg::Tensor leaky(const sg::Tensor& x) { return sg::leaky_relu(x, 0.2); }

nn::Sequential make_critic() {
  const nn::Conv2dOptions halve{.stride = 2, .padding = 1};
  return nn::Sequential{nn::Conv2d(1, 8, 4, halve), leaky, nn::Conv2d(8, 16, 4, halve), leaky,
                        nn::Conv2d(16, 32, 4),      leaky, nn::Conv2d(32, 1, 1)};
}

nn::Sequential make_generator() {
  const nn::ConvTranspose2dOptions twice{.stride = 2, .padding = 1};
  return nn::Sequential{
      nn::Conv2d(kLatent, 32, 1),           leaky, nn::ConvTranspose2d(32, 16, 4),     leaky,
      nn::ConvTranspose2d(16, 8, 4, twice), leaky, nn::ConvTranspose2d(8, 1, 4, twice)};
}

/// The norm of the critic's gradient, for each pair at a random point between its two images.
sg::Tensor gradient_norms(const nn::Sequential& critic, const sg::Tensor& real,
                          const sg::Tensor& fake) {
  const sg::Tensor x = (real + sg::rand({real.size(0), 1, 1, 1}) * (fake - real)).requires_grad_();
  return sg::grad(critic(x).sum(), {x}, {.create_graph = true})[0].norm(2, {1, 2, 3});
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t steps = 500;
  std::string picture = "wgan_gp.pgm";
  samples::Flags flags("Trains a convolutional Wasserstein GAN with a gradient penalty.");
  flags.integer("--steps", steps, "Steps of the generator");
  flags.text("--picture", picture, "Where to draw 16 real images and 48 generated ones");

  return samples::run_job(argc, argv, flags, [&](sg::World& world) {
    const nn::Sequential critic = make_critic();
    const nn::Sequential generator = make_generator();
    sg::shard(critic.parameters(), world);
    sg::shard(generator.parameters(), world);
    const sg::optim::AdamOptions options{.lr = 2e-3, .betas = {0.5, 0.9}};
    sg::optim::Adam critic_optimizer(critic.parameters(), options);
    sg::optim::Adam generator_optimizer(generator.parameters(), options);

    const auto generate = [&](std::int64_t count) {
      return generator(sg::randn({count, kLatent, 1, 1}));
    };
    const std::int64_t batch = std::max<std::int64_t>(kBatch / world.size(), 1);
    const auto report = [&](std::int64_t step) {
      const sg::Tensor real = real_images(8 * batch);
      const sg::Tensor fake = generate(8 * batch).detach();
      const sg::Tensor own = sg::stack(
          {(critic(real) - critic(fake)).mean(), gradient_norms(critic, real, fake).mean()});
      const auto means = world.all_reduce(own.detach(), sg::ReduceOp::Mean).to_vector<double>();
      samples::say(world, "step {:4}: distance {:.3f}, gradient norm {:.3f}", step, means[0],
                   means[1]);
      return means[1];
    };

    for (std::int64_t step = 0; step < steps; ++step) {
      if (step % 100 == 0) report(step);
      const double left = 1 - static_cast<double>(step) / static_cast<double>(steps);
      critic_optimizer.set_lr_factor(left);
      generator_optimizer.set_lr_factor(left);
      for (int i = 0; i < kCriticSteps; ++i) {
        const sg::Tensor real = real_images(batch);
        const sg::Tensor fake = generate(batch).detach();
        const sg::Tensor penalty = (gradient_norms(critic, real, fake) - 1).square().mean();
        critic_optimizer.zero_grad();
        ((critic(fake) - critic(real)).mean() + kPenalty * penalty).backward();
        critic_optimizer.step();
      }
      critic.parameters().requires_grad_(false);
      generator_optimizer.zero_grad();
      (-critic(generate(batch)).mean()).backward();
      generator_optimizer.step();
      critic.parameters().requires_grad_(true);
    }

    const double norm = report(steps);
    if (world.rank() == 0) {
      const sg::Tensor images = sg::cat({real_images(16), generate(48)});
      samples::write_picture(picture, images.reshape({8, 8, kSide, kSide}), 4);
    }
    samples::say(world, "wrote {}", picture);
    if (!(std::abs(norm - 1) < kTolerance)) {
      throw std::runtime_error("the gradient norm has not settled near 1; take more steps");
    }
  });
}
