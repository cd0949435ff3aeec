#include "interposer/core/session/ipc_sharing.hpp"

#include "common/os/log.hpp"

#include <algorithm>

namespace gpuswap::shim {
namespace {

Error no_peer_access(const Error& cause) {
  constexpr int peer_access_unsupported = 217;  // in CUDA and in HIP
  if (cause.kind != Error::Kind::driver) return cause;
  return {"it is on a GPU that this one cannot reach: " + cause.message, cause.kind, peer_access_unsupported};
}

}  // namespace

std::vector<Allocation> IpcSharing::hold(Address address, Bytes size) {
  const SessionLock lock(monitor_);
  std::vector<Allocation> held;
  if (const Allocation* allocation = heap_.find(address)) held.push_back(*allocation);
  for (const auto& [alias, block] : table_.aliases_in(address, size))
    held.push_back(*heap_.find(block->address));
  for (const Allocation& allocation : held) table_.add_sharers(table_.regions().at(allocation.region), 1);
  return held;
}

Result<void> IpcSharing::share(const std::vector<Allocation>& held, const std::function<Result<void>()>& call,
                               SharedBy way) {
  SessionLock lock(monitor_);
  Result<void> outcome = bring_to_device(lock, held);
  if (outcome) outcome = lock.unlocked(call);
  for (const Allocation& before : held) {
    Allocation* allocation = heap_.find(before.address);
    const auto region = table_.regions().find(before.region);
    const bool took_effect = outcome && allocation != nullptr && allocation->id == before.id;
    if (took_effect) (way == SharedBy::ipc ? allocation->has_ipc_handle : allocation->shared_for_good) = true;
    if (took_effect && !allocation->shared) {
      allocation->shared = true;  // and the hold lasts
      shared_memory_.add_export(allocation->id, allocation->region);
      share_keys_.add(identity_);
    } else if (region != table_.regions().end() && region->second.shared > 0) {
      table_.add_sharers(region->second, -1);
    }
  }
  executor_.report_if_changed();
  doorbell_.ring();
  return outcome;
}

Result<IpcHandle> IpcSharing::ipc_handle_for(Address address) {
  const SessionLock lock(monitor_);
  const Allocation* allocation = heap_.find(address);
  if (allocation == nullptr) return bad_input("it has been freed");
  return IpcHandle{identity_,
                   allocation->id,
                   bytes_of(allocation->address - allocation->region),
                   allocation->size,
                   table_.regions().at(allocation->region).chunks.front().size,
                   IpcImports::hash_of_gpu(backend_.uuid(allocation->device))};
}

Result<Address> IpcSharing::open(const IpcHandle& ipc_handle, Context context, Device device) {
  SessionLock lock(monitor_);
  context_waits_.use_context(lock, context, device);
  for (auto& [address, import] : imports_.all()) {
    if (import.ipc_handle.lender != ipc_handle.lender ||
        import.ipc_handle.allocation != ipc_handle.allocation || import.allocation.context != context)
      continue;
    ++import.opens;
    return address;
  }
  auto import = imports_.reserve(ipc_handle, context, device);
  GPUSWAP_TRY(import);
  if (const auto mapped = map_borrowed(lock, *import); !mapped) {
    (void)imports_.unmap(*import);
    return mapped.error();
  }
  const Address address = import->allocation.address;
  shared_memory_.add_import(import_of(*import));
  imports_.add(std::move(*import));
  gang_.join_gang(lock, ipc_handle.lender);
  return address;
}

Result<bool> IpcSharing::close(Address address) {
  SessionLock lock(monitor_);
  IpcImport* found = imports_.find(address);
  if (found == nullptr || found->allocation.address != address) return false;
  if (found->opens > 1) return --found->opens > 0;
  IpcImport import = imports_.take(address);
  auto outcome = context_waits_.finish_work(lock, import.user, import.visitors);
  if (outcome) outcome = imports_.unmap(import);
  if (!outcome) {
    imports_.add(std::move(import));
    return outcome.error();
  }
  gang_.forget_import(import_of(import));
  daemon_.send(EndLoan{import.ipc_handle.lender, import.ipc_handle.allocation});
  return true;
}

std::optional<Allocation> IpcSharing::find_opened(Address address) {
  const SessionLock lock(monitor_);
  const IpcImport* import = imports_.find(address);
  return import != nullptr ? std::optional(import->allocation) : std::nullopt;
}

Allocation* IpcSharing::find_by_id(std::uint64_t id) {
  for (const Allocation* allocation : heap_.live()) {
    if (allocation->id == id) return heap_.find(allocation->address);
  }
  return nullptr;
}

void IpcSharing::lend(const Borrow& request) {
  Allocation* allocation = find_by_id(request.allocation);
  Result<Fd> exported = bad_input("the memory has been freed");
  if (allocation != nullptr && allocation->shared) {
    const std::vector<Chunk>& chunks = table_.regions().at(allocation->region).chunks;
    if (request.chunk < chunks.size()) exported = backend_.export_handle(*chunks[request.chunk].handle());
  } else if (allocation != nullptr && allocation->has_ipc_handle) {
    const auto started = start_thread("gpuswap-lend", [this, request, address = allocation->address] {
      share_again_and_lend(request, address);
    });
    if (started) return;
    exported = started.error();
  }
  const bool begins_loan = exported && request.chunk == 0;
  if (begins_loan) ++allocation->loans;
  daemon_.send_with(Lent{request.ticket, exported ? "" : exported.error().message, begins_loan},
                    exported ? exported->get() : -1);
}

Result<std::vector<Allocation>> IpcSharing::wake_and_hold(Address address) {
  const std::unique_ptr<Gate::Slot, void (*)(Gate::Slot*)> slot(&gate_.claim_slot(), [](Gate::Slot* used) {
    Gate::leave(*used);
    Gate::free_slot(*used);
  });
  while (gate_.enter(*slot) == Gate::Entry::refused) {
    SessionLock lock(monitor_);
    GPUSWAP_TRY(executor_.wait_for_memory(lock, [this] { return !gate_.closed(); }));
  }
  return hold(address, 1_B);
}

void IpcSharing::share_again_and_lend(const Borrow& request, Address address) {
  try {
    const auto held = wake_and_hold(address);
    const auto shared = held ? share(
                                   *held, [] { return Result<void>(); }, SharedBy::ipc)
                             : held.error();
    const SessionLock lock(monitor_);
    if (shared) return lend(request);
    daemon_.send(Lent{request.ticket, shared.error().message});
  } catch (const std::exception& exception) {
    log::caught("lending memory", exception);
  }
}

void IpcSharing::end_loan(const EndLoan& loan) {
  Allocation* allocation = find_by_id(loan.allocation);
  if (allocation == nullptr || allocation->loans == 0) return;
  --allocation->loans;
  if (allocation->loans > 0 || allocation->shared_for_good) return;
  allocation->shared = false;
  gang_.stop_sharing(*allocation);
  doorbell_.ring();
}

void IpcSharing::drop_shared(Context context) {
  for (const auto& [allocation, region] : std::map(shared_memory_.exports())) {
    if (table_.regions().at(region).context != context) continue;
    shared_memory_.remove_export(allocation);
    share_keys_.remove(identity_);
  }
  std::erase_if(imports_.all(), [&](const auto& entry) GPUSWAP_REQUIRES(session_lock) {
    if (entry.second.allocation.context != context) return false;
    IpcImport import = entry.second;
    (void)imports_.unmap(import);
    gang_.forget_import(import_of(import));
    return true;
  });
}

Result<void> IpcSharing::bring_to_device(Lock& lock, const std::vector<Allocation>& held) {
  executor_.report_if_changed();
  std::set<Device> devices;
  for (const Allocation& allocation : held) {
    if (!allocation.shared) devices.insert(allocation.device);
  }
  const auto arrived = [&]() GPUSWAP_REQUIRES(session_lock) {
    return std::all_of(
        held.begin(), held.end(), [&](const Allocation& allocation) GPUSWAP_REQUIRES(session_lock) {
          const auto region = table_.regions().find(allocation.region);
          return region == table_.regions().end() ||
                 std::none_of(region->second.chunks.begin(), region->second.chunks.end(),
                              [](const Chunk& chunk) { return chunk.on_host() || chunk.remapping(); });
        });
  };
  for (const Device device : devices) {
    const auto reply = daemon_.ask(lock, Export{backend_.uuid(device)});
    GPUSWAP_TRY(reply);
    if (const auto admitted = expect<Done>(*reply); !admitted) return out_of_memory(admitted.error().message);
    if (!arrived()) GPUSWAP_TRY(driver_room_.with_room_locked(lock, {backend_.uuid(device)}, [] {}));
  }
  RunningTimeout timeout = daemon_.start_wake_timeout();
  GPUSWAP_TRY(executor_.wait_for_memory(lock, [&]() GPUSWAP_REQUIRES(session_lock) {
    return arrived() || contexts_.capturing() || daemon_.expired(timeout);
  }));
  if (!arrived())
    return out_of_memory(
        "it is in overflow, and cannot be moved while the process captures a graph or its work goes on");
  return {};
}

Result<void> IpcSharing::map_borrowed(Lock& lock, IpcImport& import) {
  const IpcHandle& ipc_handle = import.ipc_handle;
  while (import.mapped < import.reserved) {
    const Borrow request{ipc_handle.lender, ipc_handle.allocation,
                         import.mapped.size() / ipc_handle.chunk.size()};
    const auto reply = daemon_.ask_in_full(lock, request);
    GPUSWAP_TRY(reply);
    GPUSWAP_TRY(expect<Lent>(reply->message));
    GPUSWAP_TRY(imports_.map_next_chunk(import, reply->passed));
  }
  if (auto granted = imports_.grant(import, import.user); !granted)
    return import.allocation.device == import.user ? granted : no_peer_access(granted.error());
  for (const Device accessor : contexts_.accessors(import.user))
    GPUSWAP_TRY(imports_.grant_peer(import, accessor));
  return {};
}

ImportedMemory IpcSharing::import_of(const IpcImport& import) const {
  return {import.ipc_handle.lender, import.ipc_handle.allocation, backend_.uuid(import.allocation.device),
          import.reserved};
}

}  // namespace gpuswap::shim
