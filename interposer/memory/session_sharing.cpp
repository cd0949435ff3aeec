// Memory that is in use outside the process: keeping ours in place, lending it, and opening another
// session's.
#include <algorithm>

#include "common/text.hpp"
#include "interposer/memory/session.hpp"

namespace gpuswap::shim {
namespace {

std::uint64_t hash_of(const std::string& uuid) { return tie_of_bytes(std::as_bytes(std::span(uuid))); }

}  // namespace

std::vector<Allocation> Session::hold(Address address, Bytes size) {
  const Lock lock(parts_.monitor.mutex);
  std::vector<Allocation> held;
  if (const Allocation* allocation = parts_.heap.find(address)) held.push_back(*allocation);
  for (const auto& [alias, block] : parts_.table.aliases_in(address, size))
    held.push_back(*parts_.heap.find(block->address));
  for (const Allocation& allocation : held)
    parts_.table.add_sharers(parts_.table.regions().at(allocation.region), 1);
  return held;
}

Result<void> Session::bring_to_device(Lock& lock, const std::vector<Allocation>& held) {
  mover_.report_if_changed();
  std::set<Device> devices;
  for (const Allocation& allocation : held) {
    if (!allocation.shared) devices.insert(allocation.device);
  }
  const auto arrived = [&] {
    return std::all_of(held.begin(), held.end(), [&](const Allocation& allocation) {
      const auto region = parts_.table.regions().find(allocation.region);
      return region == parts_.table.regions().end() ||
             std::none_of(region->second.chunks.begin(), region->second.chunks.end(),
                          [](const Chunk& chunk) { return chunk.on_host || chunk.torn; });
    });
  };
  for (const Device device : devices) {
    const auto reply = parts_.link.ask(lock, Export{parts_.backend.uuid(device)});
    GPUSWAP_TRY(reply);
    if (const auto admitted = expect<Done>(*reply); !admitted) return out_of_memory(admitted.error().message);
    if (!arrived()) GPUSWAP_TRY(with_room(lock, {parts_.backend.uuid(device)}, [] {}));
  }
  RunningTimeout timeout = parts_.link.start_wake_timeout();
  GPUSWAP_TRY(mover_.wait_for_memory(
      lock, [&] { return arrived() || parts_.contexts.capturing() || parts_.link.expired(timeout); }));
  if (!arrived())
    return out_of_memory(
        "it is in overflow, and cannot be moved while the process captures a graph or its work goes on");
  return {};
}

Result<void> Session::share(const std::vector<Allocation>& held, const std::function<Result<void>()>& call) {
  Lock lock(parts_.monitor.mutex);
  Result<void> outcome = bring_to_device(lock, held);
  if (outcome) {
    lock.unlock();
    outcome = call();
    lock.lock();
  }
  for (const Allocation& before : held) {
    Allocation* allocation = parts_.heap.find(before.address);
    const auto region = parts_.table.regions().find(before.region);
    if (outcome && allocation != nullptr && allocation->id == before.id && !allocation->shared) {
      allocation->shared = true;  // and the hold lasts
      shared_.emplace(allocation->id, allocation->region);
      parts_.ties.add(identity_);
    } else if (region != parts_.table.regions().end() && region->second.shared > 0) {
      parts_.table.add_sharers(region->second, -1);
    }
  }
  mover_.report_if_changed();
  parts_.doorbell.ring();
  return outcome;
}

void Session::stop_sharing(const Allocation& allocation) {
  parts_.table.add_sharers(parts_.table.regions().at(allocation.region), -1);
  shared_.erase(allocation.id);
  remove_tie(identity_);
}

Result<Voucher> Session::voucher_for(Address address) {
  const Lock lock(parts_.monitor.mutex);
  const Allocation* allocation = parts_.heap.find(address);
  if (allocation == nullptr) return bad_input("it has been freed");
  return Voucher{identity_,
                 allocation->id,
                 bytes_of(allocation->address - allocation->region),
                 allocation->size,
                 parts_.table.regions().at(allocation->region).chunks.front().size,
                 hash_of(parts_.backend.uuid(allocation->device))};
}

void Session::lend(const Borrow& request) {
  const auto region = shared_.find(request.allocation);
  Result<Fd> exported = bad_input("the memory has been freed");
  if (region != shared_.end()) {
    const std::vector<Chunk>& chunks = parts_.table.regions().at(region->second).chunks;
    if (request.chunk < chunks.size()) exported = parts_.backend.export_handle(*chunks[request.chunk].handle);
  }
  parts_.link.send(Lent{request.ticket, exported ? "" : exported.error().message},
                   exported ? exported->get() : -1);
}

Result<void> Session::map_borrowed(Lock& lock, Opened& opened) {
  const Voucher& voucher = opened.voucher;
  for (Bytes done; done < opened.reserved; done += voucher.chunk) {
    Fd descriptor;
    const Borrow request{voucher.lender, voucher.allocation, done.size() / voucher.chunk.size()};
    const auto reply = parts_.link.ask(lock, request, nullptr, &descriptor);
    GPUSWAP_TRY(reply);
    GPUSWAP_TRY(expect<Lent>(*reply));
    const auto handle = parts_.backend.import_handle(descriptor);
    GPUSWAP_TRY(handle);
    const Mapping mapping{opened.allocation.region + done.size(),
                          std::min(voucher.chunk, opened.reserved - done)};
    const auto mapped = parts_.backend.map(mapping.start, mapping.size, *handle);
    if (mapped) opened.mappings.push_back(mapping);
    GPUSWAP_TRY(parts_.backend.release(*handle));  // the mapping keeps the memory
    GPUSWAP_TRY(mapped);
    for (const Device accessor : parts_.contexts.accessors(opened.user))
      GPUSWAP_TRY(parts_.backend.grant(mapping.start, mapping.size, accessor, Access::write));
  }
  return {};
}

Result<void> Session::unmap_borrowed(Opened& opened) {
  for (; !opened.mappings.empty(); opened.mappings.pop_back())
    GPUSWAP_TRY(parts_.backend.unmap(opened.mappings.back().start, opened.mappings.back().size));
  return parts_.backend.unreserve(opened.allocation.region, opened.reserved);
}

Result<Address> Session::open(const Voucher& voucher, Context context, Device device) {
  Lock lock(parts_.monitor.mutex);
  for (auto& [address, opened] : opened_) {
    if (opened.voucher.lender != voucher.lender || opened.voucher.allocation != voucher.allocation ||
        opened.allocation.context != context)
      continue;
    ++opened.count;
    return address;
  }
  parts_.contexts.add(context, device);
  const Bytes size = Heap::region_size(voucher.offset + voucher.size);
  const auto range = parts_.backend.reserve(size);
  GPUSWAP_TRY(range);
  const Address address = *range + voucher.offset.size();
  Opened opened{{context, address, voucher.size, device, *range, voucher.lender ^ voucher.allocation},
                voucher,
                size,
                device};
  for (Device owner = 0; owner < parts_.table.device_count(); ++owner) {
    if (hash_of(parts_.backend.uuid(owner)) == voucher.gpu) opened.allocation.device = owner;
  }
  if (const auto mapped = map_borrowed(lock, opened); !mapped) {
    (void)unmap_borrowed(opened);
    return mapped.error();
  }
  opened_.emplace(address, std::move(opened));
  add_tie(lock, voucher.lender);
  return address;
}

Result<bool> Session::close(Address address) {
  Lock lock(parts_.monitor.mutex);
  const auto found = opened_.find(address);
  if (found == opened_.end()) return false;
  if (found->second.count > 1) return --found->second.count > 0;
  auto entry = opened_.extract(found);
  auto outcome = finish_work(lock, entry.mapped().user);
  if (outcome) outcome = unmap_borrowed(entry.mapped());
  if (!outcome) {
    opened_.insert(std::move(entry));
    return outcome.error();
  }
  remove_tie(entry.mapped().voucher.lender);
  return true;
}

std::optional<Allocation> Session::find_opened(Address address) {
  const Lock lock(parts_.monitor.mutex);
  const auto after = opened_.upper_bound(address);
  if (after == opened_.begin()) return std::nullopt;
  const Allocation& allocation = std::prev(after)->second.allocation;
  return address - allocation.address < allocation.size.size() ? std::optional(allocation) : std::nullopt;
}

void Session::drop_shared(Context context) {
  std::erase_if(shared_, [&](const auto& entry) {
    if (parts_.table.regions().at(entry.second).context != context) return false;
    parts_.ties.remove(identity_);
    return true;
  });
  for (auto entry = opened_.begin(); entry != opened_.end();) {
    if (entry->second.allocation.context != context) {
      ++entry;
      continue;
    }
    (void)unmap_borrowed(entry->second);
    remove_tie(entry->second.voucher.lender);
    entry = opened_.erase(entry);
  }
}

void Session::add_tie(Lock& lock, std::uint64_t tie) {
  const bool is_new = parts_.ties.add(tie);
  mover_.report_if_changed();
  if (is_new) parts_.link.ask_briefly(lock, Join{});
}

void Session::remove_tie(std::uint64_t tie) {
  parts_.ties.remove(tie);
  mover_.report_if_changed();
}

void Session::tie(std::uint64_t tie) {
  Lock lock(parts_.monitor.mutex);
  add_tie(lock, tie);
}

void Session::untie(std::uint64_t tie) {
  const Lock lock(parts_.monitor.mutex);
  remove_tie(tie);
}

}  // namespace gpuswap::shim
