#include "interposer/core/alloc/pools.hpp"

namespace gpuswap::shim {

PoolId Pools::open(std::uintptr_t name, Device device, Bytes maximum) {
  const PoolId id{++last_id_};
  pools_.emplace(id, Pool{name, device, maximum});
  return by_name_[name] = id;
}

void Pools::close(PoolId pool) {
  by_name_.erase(at(pool).name);
  at(pool).threshold = 0_B;
}

void Pools::forget_if_empty(PoolId pool) {
  const auto found = pools_.find(pool);
  if (found == pools_.end() || found->second.usage.reserved.now.positive()) return;
  if (is_closed(pool)) pools_.erase(found);
}

std::optional<PoolId> Pools::find(std::uintptr_t name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<PoolId> Pools::keeping() const {
  std::vector<PoolId> found;
  for (const auto& [id, pool] : pools_) {
    if (!pool.freed.empty()) found.push_back(id);
  }
  return found;
}

std::vector<Withdrawn> Pools::all_kept() const {
  std::vector<Withdrawn> kept;
  for (const auto& [id, pool] : pools_) {
    for (const auto& [footprint, freed] : pool.freed) kept.push_back(freed.allocation);
  }
  return kept;
}

void Pools::keep(PoolId pool, Bytes footprint, Freed freed) {
  at(pool).freed.emplace(footprint, std::move(freed));
  ++kept_;
}

bool Pools::finished(const Freed& freed) {
  if (!freed.marker) return true;
  const auto reached = freed.marker->reached(backend_);
  return reached && *reached;
}

Withdrawn Pools::take(Pool& pool, Entry entry) {
  --kept_;
  return pool.freed.extract(entry).mapped().allocation;
}

std::optional<Withdrawn> Pools::take_for(PoolId pool, Bytes footprint, std::uint64_t stream) {
  const auto [oldest, end] = at(pool).freed.equal_range(footprint);
  if (oldest == end) return std::nullopt;
  // The newest is the likeliest to be this stream's own, and the oldest to have finished.
  if (std::prev(end)->second.stream == stream) return take(at(pool), std::prev(end));
  if (oldest->second.stream == stream || finished(oldest->second)) return take(at(pool), oldest);
  return std::nullopt;
}

std::optional<Withdrawn> Pools::take_finished(PoolId pool) {
  auto& freed = at(pool).freed;
  for (auto entry = freed.end(); entry != freed.begin();) {
    if (finished((--entry)->second)) return take(at(pool), entry);
  }
  return std::nullopt;
}

bool Pools::any_pending() {
  for (const auto& [id, pool] : pools_) {
    for (const auto& [footprint, freed] : pool.freed) {
      if (!freed.marker) continue;
      if (const auto reached = freed.marker->reached(backend_); reached && !*reached) return true;
    }
  }
  return false;
}

}  // namespace gpuswap::shim
