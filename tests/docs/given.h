#pragma once

#define OMPI_SKIP_MPICXX 1
#include <shardgrad/models.h>
#include <shardgrad/sharding/from_mpi.h>

#include <iostream>

namespace sg = shardgrad;

/// What a fragment in the manual takes for granted.
namespace given {

struct Model : sg::nn::Module {
  void visit(sg::nn::Visitor& visitor) override;
  sg::Tensor operator()(const sg::Tensor& x) const;
};

extern sg::World world;
extern Model model;
extern sg::optim::AdamW optimizer;
extern sg::Tensor x, y, loss;
extern MPI_Comm communicator;

}  // namespace given
