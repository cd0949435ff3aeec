#include "interposer/core/session/allocator.hpp"

#include <algorithm>

namespace gpuswap::shim {

Result<Address> Allocator::allocate(Context context, Device device, Bytes size) {
  const SiteId site = tracer_.here();
  SessionLock lock(monitor_);
  if (const auto address = heap_.fit(context, device, size)) return regions_.made_at(site, *address);
  context_waits_.use_context(lock, context, device);
  GPUSWAP_TRY(contexts_.streams(context));
  const auto region = regions_.add_region(lock, {Heap::region_size(size), device, context});
  GPUSWAP_TRY(region);
  return regions_.made_at(site, heap_.place(*region, context, device, size));
}

Result<bool> Allocator::free(Address address, bool waits) {
  SessionLock lock(monitor_);
  const Allocation* allocation = heap_.find(address);
  if (allocation == nullptr) return false;
  if (allocation->address != address) return bad_input("the address is not the start of an allocation");
  const Allocation freed = *allocation;
  const bool pooled = freed.pool != PoolId{};
  if (pooled && waits && !freed.shared) {
    stream_pools_.keep_in_pool(freed, 0, std::nullopt);
    if (pools_.is_closed(freed.pool)) regions_.shrink(freed.pool, 0_B);
    pools_.forget_if_empty(freed.pool);
    return true;
  }
  const Withdrawn withdrawn = heap_.withdraw(freed);
  stream_pools_.count_use(freed, -1);
  if (contexts_.capturing() || ((pooled || !waits) && executor_.drained() == nullptr)) {
    regions_.free_later(withdrawn);
    return true;
  }
  if (const auto finished =
          context_waits_.finish_work(lock, freed.device, table_.regions().at(freed.region).visitors);
      !finished) {
    stream_pools_.count_use(freed, 1);
    heap_.restore(withdrawn);
    return finished.error();
  }
  // Waiting for the reply means that whoever the program tells about this free can have the memory.
  const auto deallocation = regions_.recycle(withdrawn);
  if (deallocation) daemon_.ask_briefly(lock, *deallocation);
  if (deallocation || freed.shared) executor_.report_if_changed();
  return true;
}

std::optional<Allocation> Allocator::find(Address address) {
  const SessionLock lock(monitor_);
  const Allocation* allocation = heap_.find(address);
  return allocation == nullptr ? std::nullopt : std::optional(*allocation);
}

void Allocator::set_synchronous(Address address, bool synchronous) {
  const SessionLock lock(monitor_);
  if (Allocation* allocation = heap_.find(address)) heap_.set_synchronous(*allocation, synchronous);
  if (IpcImport* import = imports_.find(address)) import->allocation.synchronous = synchronous;
}

Result<bool> Allocator::read_parked(Address from, Bytes size, void* to) {
  const SessionLock lock(monitor_);
  if (executor_.drained() == nullptr) return false;
  auto* host = static_cast<std::byte*>(to);
  if (const Allocation* allocation = heap_.find(from)) {
    if (size > allocation->size - bytes_of(from - allocation->address)) return false;
    GPUSWAP_TRY(pager_.read(table_.regions().at(allocation->region), from, size, host, *executor_.drained()));
    return true;
  }
  // The range may run through several of the program's own mappings.
  Bytes done;
  for (const auto& [alias, block] : table_.aliases_in(from, size)) {
    const Address next = from + done.size();
    const auto grant = block->aliases.at(alias).find(block->device);
    if (alias > next || grant == block->aliases.at(alias).end() || grant->second == Access::none)
      return false;
    const Bytes part = std::min(size - done, block->size - bytes_of(next - alias));
    GPUSWAP_TRY(
        pager_.read(*block, block->address + (next - alias), part, host + done.size(), *executor_.drained()));
    done += part;
  }
  return done.positive() && done == size;
}

}  // namespace gpuswap::shim
