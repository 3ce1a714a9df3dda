#pragma once

/// \mainpage
/// shardgrad: autograd of any order, with sharding that follows the graph.
///
///     sg::World world;
///     Model model;
///     sg::shard(model.parameters(), world);
///     sg::optim::AdamW optimizer(model.parameters(), {.lr = 1e-3});
///     loss(model, batch).backward();
///     optimizer.step();
///
/// Write the program as if nothing were sharded. It gives the unsharded result for the mean of
/// the ranks' losses, or throws an `Error`. Nothing in `shardgrad::detail` is for users.

/// \namespace shardgrad
/// Tensors, ops, gradients, files and sharding.

/// \namespace shardgrad::nn
/// Modules, and their parameters.

/// \namespace shardgrad::nn::init
/// First values for parameters.

/// \namespace shardgrad::optim
/// Optimizers, whose state is sharded as the parameters are.

#include "shardgrad/autograd/anomaly.h"
#include "shardgrad/autograd/checkpoint.h"
#include "shardgrad/autograd/elementwise.h"
#include "shardgrad/autograd/folder_update.h"
#include "shardgrad/autograd/function.h"
#include "shardgrad/autograd/functional.h"
#include "shardgrad/autograd/generator.h"
#include "shardgrad/autograd/grad.h"
#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/gradcheck.h"
#include "shardgrad/autograd/interop.h"
#include "shardgrad/autograd/number.h"
#include "shardgrad/autograd/ops/activation.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/attention.h"
#include "shardgrad/autograd/ops/batch_norm.h"
#include "shardgrad/autograd/ops/border.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/cross_entropy.h"
#include "shardgrad/autograd/ops/einsum.h"
#include "shardgrad/autograd/ops/fft.h"
#include "shardgrad/autograd/ops/image.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/linalg.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/autograd/ops/normalization.h"
#include "shardgrad/autograd/ops/random.h"
#include "shardgrad/autograd/ops/rearrange.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/rounding.h"
#include "shardgrad/autograd/ops/sampling.h"
#include "shardgrad/autograd/ops/softmax.h"
#include "shardgrad/autograd/ops/sort.h"
#include "shardgrad/autograd/ops/trigonometry.h"
#include "shardgrad/autograd/ops/vectors.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/parameters.h"
#include "shardgrad/autograd/pending_item.h"
#include "shardgrad/autograd/per_sample.h"
#include "shardgrad/autograd/print.h"
#include "shardgrad/autograd/ranks.h"
#include "shardgrad/autograd/save.h"
#include "shardgrad/autograd/tensor.h"
#include "shardgrad/nn/adam.h"
#include "shardgrad/nn/batch_norm.h"
#include "shardgrad/nn/clip.h"
#include "shardgrad/nn/image_layers.h"
#include "shardgrad/nn/init.h"
#include "shardgrad/nn/layers.h"
#include "shardgrad/nn/lbfgs.h"
#include "shardgrad/nn/lion.h"
#include "shardgrad/nn/loss.h"
#include "shardgrad/nn/module.h"
#include "shardgrad/nn/multihead_attention.h"
#include "shardgrad/nn/muon.h"
#include "shardgrad/nn/pooling_layers.h"
#include "shardgrad/nn/recurrent.h"
#include "shardgrad/nn/rmsprop.h"
#include "shardgrad/nn/schedules.h"
#include "shardgrad/nn/sequential.h"
#include "shardgrad/nn/sgd.h"
#include "shardgrad/runtime/error.h"
#include "shardgrad/runtime/memory.h"
#include "shardgrad/runtime/per_rank.h"
#include "shardgrad/runtime/warnings.h"
#include "shardgrad/sharding/world.h"
