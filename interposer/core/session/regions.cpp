#include "interposer/core/session/regions.hpp"

#include <cerrno>

#include "interposer/core/alloc/rdma.hpp"

namespace gpuswap::shim {
namespace {

constexpr Duration max_free_poll = 1ms;  // for the fence behind which frees wait

// The largest number of granules, up to `most`, that `size` is a multiple of.
Bytes largest_divisor(Bytes size, Bytes most) {
  Bytes part = std::min(size, most);
  while (part > granule && size.size() % part.size() != 0) part -= granule;
  return part;
}

}  // namespace

Result<void> Regions::admit(Lock& lock, const Allocate& request) {
  const bool was_freeing = has_late_frees();  // they may finish while the daemon answers
  auto reply = daemon_.ask(lock, request);
  if (reply && !expect<Done>(*reply) && (empty_pools(lock) || was_freeing))
    reply = daemon_.ask(lock, request);
  GPUSWAP_TRY(reply);
  if (const auto admitted = expect<Done>(*reply); !admitted) return out_of_memory(admitted.error().message);
  return {};
}

// The gate may stay open meanwhile, since the program has no pointer to the region yet.
Result<Address> Regions::add_region(Lock& lock, const Shape& shape) {
  const auto known = gpu_views_.view(shape.device);
  GPUSWAP_TRY(known);
  const Memory gpu = (*known)->memory;
  const Bytes size = shape.size;
  torch_.note_allocation(Clock::now());
  // Without dma-buf, a network card cannot register a range that spans two handles.
  const auto rdma = size > gpu.chunk && !gpu.oversize ? has_rdma_device_open() : false;
  const Bytes usual_chunk = backend_.needs_equal_mappings() ? largest_divisor(size, gpu.chunk) : gpu.chunk;
  const Bytes chunk_size = shape.single_chunk || (rdma && *rdma) ? size : usual_chunk;
  const auto ask = [&]() GPUSWAP_REQUIRES(session_lock) {
    return admit(lock, {gpu.gpu, size, chunk_size, false, overflow_.problem(shape.device)});
  };
  // A self-test that could not run is tried again only for an allocation that needs it.
  const bool tested_before = !overflow_.problem(shape.device).empty();
  if (gpu.oversize && !tested_before) overflow_setup_.set_up_overflow(lock, shape.device);
  auto admitted = ask();
  if (!admitted && tested_before && !overflow_.is_set_up(shape.device)) {
    overflow_setup_.set_up_overflow(lock, shape.device);
    admitted = ask();
  }
  GPUSWAP_TRY(admitted);

  const Error destroyed{"its context was destroyed meanwhile"};
  Result<Address> region = destroyed;
  if (contexts_.must_not_map() && shape.traits == Traits::standard) {
    region = Error{"a capture is open", Error::Kind::capture_open};
  } else if (!shape.context || contexts_.knows(*shape.context)) {
    region = backend_.reserve(size);
  }
  if (!region) {
    daemon_.ask_briefly(lock, Deallocate{gpu.gpu, size});
    return region;
  }
  Grants& grants = table_.add(*region, shape, chunk_size).grants;
  if (shape.pool != PoolId{}) grants = pools_.at(shape.pool).grants;
  for (const Device accessor : shape.context ? contexts_.accessors(shape.device) : std::set<Device>()) {
    grants[accessor] = Access::write;
  }
  arriving_.emplace(*region, std::this_thread::get_id());
  const auto still_ours = [&] { return arriving_.contains({*region, std::this_thread::get_id()}); };
  const auto backed =
      executor_.wait_for_memory(lock, [&] { return !still_ours() || table_.backed(*region); });
  if (!still_ours()) return destroyed;
  arriving_.erase({*region, std::this_thread::get_id()});
  if (backed) return region;
  daemon_.ask_briefly(lock, remove_region(*region));
  return backed.error();
}

Deallocate Regions::remove_region(Address region) {
  const Region& removed = table_.regions().at(region);
  Deallocate deallocation{backend_.uuid(removed.device), removed.size};
  std::erase_if(arriving_, [&](const auto& arrival) { return arrival.first == region; });
  table_.retire(region);
  // Whatever fails or has to wait is swept again in the background.
  if (!contexts_.capturing()) (void)pager_.sweep();
  executor_.report_if_changed();
  doorbell_.ring();
  return deallocation;
}

Address Regions::made_at(SiteId site, Address address) {
  if (site != SiteId{}) heap_.find(address)->site = site;
  return address;
}

std::optional<Deallocate> Regions::recycle(Withdrawn withdrawn) {
  if (const Allocation* freed = heap_.find_withdrawn(withdrawn); freed != nullptr && freed->shared)
    gang_.stop_sharing(*freed);
  const auto region = heap_.recycle(withdrawn);
  if (!region) return std::nullopt;
  const Shape shape = table_.regions().at(*region);
  if (shape.pool != PoolId{}) pools_.at(shape.pool).usage.reserved.add(0_B - shape.size);
  return remove_region(*region);
}

void Regions::free_later(Withdrawn withdrawn) {
  freed_unfenced_.push_back(withdrawn);
  doorbell_.ring();
}

Instant Regions::finish_late_frees(Instant now) {
  if (!late_fence_) {
    freed_behind_fence_.insert(freed_behind_fence_.end(), freed_unfenced_.begin(), freed_unfenced_.end());
    freed_unfenced_.clear();
    if (freed_behind_fence_.empty() || contexts_.capturing()) return never;
    auto fence = contexts_.fence();
    if (!fence) return now + 1s;
    late_fence_.emplace(std::move(*fence));
  }
  const auto passed = late_fence_->passed();
  if (!passed) return now + 1s;
  if (!*passed) return now + max_free_poll;
  late_fence_.reset();
  for (const Withdrawn withdrawn : std::exchange(freed_behind_fence_, {})) {
    if (const auto deallocation = recycle(withdrawn)) daemon_.send(*deallocation);
  }
  return now;
}

bool Regions::shrink(PoolId pool, Bytes keep) {
  bool released = false;
  while (pools_.at(pool).usage.reserved.now > keep) {
    const auto finished = pools_.take_finished(pool);
    if (!finished) break;
    const auto deallocation = recycle(*finished);
    if (deallocation) daemon_.send(*deallocation);
    released = released || deallocation;
  }
  return released;
}

bool Regions::empty_pools(Lock& lock) {
  RunningTimeout timeout = daemon_.start_wake_timeout();
  bool released = has_late_frees();
  (void)poll_unlocked(lock, [&]() -> Result<bool> {
    const bool pending = pools_.any_pending() || (has_late_frees() && !contexts_.capturing());
    return !pending || daemon_.expired(timeout);
  });
  for (const PoolId pool : pools_.keeping()) released = shrink(pool, 0_B) || released;
  return released;
}

bool Regions::has_late_frees() const { return !freed_unfenced_.empty() || !freed_behind_fence_.empty(); }

}  // namespace gpuswap::shim
