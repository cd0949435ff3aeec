// Gets address ranges admitted and backed, and gives them back when their memory has been freed.
#pragma once

#include <thread>

#include "interposer/core/alloc/heap.hpp"
#include "interposer/core/alloc/pools.hpp"
#include "interposer/core/base/monitor.hpp"
#include "interposer/core/chunks/chunk_table.hpp"
#include "interposer/core/client/daemon_channel.hpp"
#include "interposer/core/device/backend.hpp"
#include "interposer/core/device/contexts.hpp"
#include "interposer/core/overflow/overflow.hpp"
#include "interposer/core/paging/pager.hpp"
#include "interposer/core/residency/order_executor.hpp"
#include "interposer/core/session/gang_membership.hpp"
#include "interposer/core/session/gpu_views.hpp"
#include "interposer/core/session/overflow_setup.hpp"
#include "interposer/core/unused/torch_reader.hpp"

namespace gpuswap::shim {

// The session's lock guards all of it.
class Regions {
 public:
  Regions(Backend& backend, Doorbell& doorbell, DaemonChannel& daemon, Contexts& contexts, Heap& heap,
          Pools& pools, ChunkTable& table, Pager& pager, Overflow& overflow, OrderExecutor& executor,
          GpuViews& gpu_views, OverflowSetup& overflow_setup, GangMembership& gang, TorchReader& torch)
      : backend_(backend),
        doorbell_(doorbell),
        daemon_(daemon),
        contexts_(contexts),
        heap_(heap),
        pools_(pools),
        table_(table),
        pager_(pager),
        overflow_(overflow),
        executor_(executor),
        gpu_views_(gpu_views),
        overflow_setup_(overflow_setup),
        gang_(gang),
        torch_(torch) {}

  // Asks for an admission, and once more if pools can give something back.
  Result<void> admit(Lock& lock, const Allocate& request) GPUSWAP_REQUIRES(session_lock);
  Result<Address> add_region(Lock& lock, const Shape& shape) GPUSWAP_REQUIRES(session_lock);
  // Returns what the daemon has to be told.
  Deallocate remove_region(Address region);
  // Notes where the allocation at `address` was made, and returns that address.
  Address made_at(SiteId site, Address address);
  // Ends a free. Returns what the daemon has to be told, if anything.
  std::optional<Deallocate> recycle(Withdrawn withdrawn) GPUSWAP_REQUIRES(session_lock);
  // For a free that does not wait. It ends when the work that has been submitted so far has finished.
  void free_later(Withdrawn withdrawn);
  // Returns when to be called again.
  Instant finish_late_frees(Instant now) GPUSWAP_REQUIRES(session_lock);
  // Returns whether it has given anything back.
  bool shrink(PoolId pool, Bytes keep) GPUSWAP_REQUIRES(session_lock);
  // The same for all pools. It first waits, up to wake_timeout, for the frees that are in streams.
  bool empty_pools(Lock& lock) GPUSWAP_REQUIRES(session_lock);

 private:
  [[nodiscard]] bool has_late_frees() const;

  Backend& backend_;
  Doorbell& doorbell_;
  DaemonChannel& daemon_;
  Contexts& contexts_;
  Heap& heap_;
  Pools& pools_;
  ChunkTable& table_;
  Pager& pager_;
  Overflow& overflow_;
  OrderExecutor& executor_;
  GpuViews& gpu_views_;
  OverflowSetup& overflow_setup_;
  GangMembership& gang_;
  TorchReader& torch_;
  // The regions of allocations in progress, with the threads that wait for them.
  std::set<std::pair<Address, std::thread::id>> arriving_;
  // Frees that do not wait. A fence would break an open capture, so they get theirs once none is open.
  std::vector<Withdrawn> freed_unfenced_;
  std::vector<Withdrawn> freed_behind_fence_;
  std::optional<Fence> late_fence_;
};

}  // namespace gpuswap::shim
