// kube-scheduler's calls to an extender, over HTTP.
#pragma once

#include "tools/kubernetes/scheduler/cluster_view.hpp"

namespace gpuswap::kubernetes {

// Serves /filter, /prioritize and /ready on threads of its own, for as long as the process lasts.
Result<void> serve_extender(const ClusterView& view, const std::string& address, int port);

}  // namespace gpuswap::kubernetes
