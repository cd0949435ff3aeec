// Kubernetes's way of writing amounts.
#pragma once

#include <optional>
#include <string_view>

namespace gpuswap::kubernetes {

// "500m", "2", "1k", "4Gi" or "1e3". Unlike in gpuswap's own sizes, "4G" is decimal.
std::optional<double> parse_quantity(std::string_view text);

}  // namespace gpuswap::kubernetes
