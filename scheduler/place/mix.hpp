// The jobs that are likely to come, and how much of what is free they could not use.
#pragma once

#include "scheduler/place/cluster.hpp"

namespace gpuswap::place {

struct Likely {
  Shape shape;
  double count = 0;
};

// Each shape once, the commonest first. Nothing in it depends on the order of the jobs.
using Mix = std::vector<Likely>;
Mix mix_of(const std::vector<Job>& jobs);

// At most `most` shapes with GPUs, in which the rarer ones count as their nearest.
Mix summary_of(const Mix& mix, std::size_t most);

// In GPUs, by Dimension.
using Stranded = std::array<double, all_dimensions>;

// The free GPU share that the next job could not use, on average over the mix's GPU demand.
Stranded stranded_on(const Node& node, const Mix& mix);

}  // namespace gpuswap::place
