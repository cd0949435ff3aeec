// The accounts of the program's stream-ordered pools: their settings, their use, and what waits to be used
// again.
#pragma once

#include <atomic>

#include "interposer/core/alloc/heap.hpp"
#include "interposer/core/device/contexts.hpp"

namespace gpuswap::shim {

// A figure, and the most that it has been since that was last reset.
struct Gauge {
  Bytes now;
  Bytes peak;

  void add(Bytes bytes) { peak = std::max(peak, now += bytes); }
};

struct PoolUsage {
  Gauge used;      // by live allocations
  Gauge reserved;  // by its regions
};

// An allocation that was freed in a stream's order. It is still withdrawn in the heap, and still charged.
struct Freed {
  Withdrawn allocation;
  std::uint64_t stream;          // may use it again at once; any other has to wait for `marker`
  std::optional<Marker> marker;  // none if the program has promised that its work is done
};

struct Pool {
  std::uintptr_t name = 0;  // the driver's own handle
  Device device = 0;
  Bytes maximum = largest_size;
  Bytes threshold;  // what it keeps reserved when the program synchronises
  Grants grants;
  PoolUsage usage;
  std::multimap<Bytes, Freed> freed;  // by footprint
};

class Pools {
 public:
  explicit Pools(Backend& backend) : backend_(backend) {}

  PoolId open(std::uintptr_t name, Device device, Bytes maximum);
  // Its name may be used again at once. The pool itself lasts until it holds nothing.
  void close(PoolId pool);
  [[nodiscard]] bool is_closed(PoolId pool) const { return find(pools_.at(pool).name) != pool; }
  void forget_if_empty(PoolId pool);
  [[nodiscard]] std::optional<PoolId> find(std::uintptr_t name) const;
  Pool& at(PoolId pool) { return pools_.at(pool); }
  // Those that keep something.
  [[nodiscard]] std::vector<PoolId> keeping() const;
  // All that they keep.
  [[nodiscard]] std::vector<Withdrawn> all_kept() const;
  // Needs no lock, so that synchronising costs nothing in a program that has no use for pools.
  [[nodiscard]] bool anything_kept() const { return kept_ > 0; }

  void keep(PoolId pool, Bytes footprint, Freed freed);
  // A freed allocation of that footprint which `stream` may use.
  std::optional<Withdrawn> take_for(PoolId pool, Bytes footprint, std::uint64_t stream);
  // The same for the largest one that no work can still be using.
  std::optional<Withdrawn> take_finished(PoolId pool);
  // Whether work may yet finish with something that is kept.
  bool any_pending();

 private:
  using Entry = std::multimap<Bytes, Freed>::iterator;

  bool finished(const Freed& freed);
  Withdrawn take(Pool& pool, Entry entry);

  Backend& backend_;
  std::map<PoolId, Pool> pools_;
  std::map<std::uintptr_t, PoolId> by_name_;
  std::uint64_t last_id_ = 0;
  std::atomic<std::size_t> kept_ = 0;
};

}  // namespace gpuswap::shim
