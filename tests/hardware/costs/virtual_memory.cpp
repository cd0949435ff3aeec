// What each virtual-memory call costs: by size, by kind of handle, and while the GPU is busy.
#include <algorithm>

#include "tests/hardware/costs/measure.hpp"

namespace costs {
namespace {

// Maps several handles of `size` bytes, and then gives them all back.
std::string time_mapping_calls(std::size_t size, const CUmemAllocationProp& wanted) {
  struct Mapped {
    CUdeviceptr address = 0;
    CUmemGenericAllocationHandle handle = 0;
  };
  const CUmemAccessDesc access = {contract::first_gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  std::vector<Mapped> all(std::clamp<std::size_t>(contract::free_bytes() / 2 / size, 1, Sizes::pieces));
  Samples reserve, create, map, grant, unmap, release, free;
  for (Mapped& each : all) {
    TIME(reserve, cuMemAddressReserve, &each.address, size, 0, 0, 0);
    TIME(create, cuMemCreate, &each.handle, size, &wanted, 0);
    TIME(map, cuMemMap, each.address, size, 0, each.handle, 0);
    TIME(grant, cuMemSetAccess, each.address, size, &access, 1);
  }
  for (const Mapped& each : all) {
    TIME(unmap, cuMemUnmap, each.address, size);
    TIME(release, cuMemRelease, each.handle);
    TIME(free, cuMemAddressFree, each.address, size);
  }
  return "reserve " + reserve.text() + ", create " + create.text() + ", map " + map.text() + ", grant " +
         grant.text() + ", unmap " + unmap.text() + ", release " + release.text() + ", free " + free.text();
}

// The kernel ends with the measurement or after a second, so a call that waits for it shows as about that.
std::string time_beside_a_kernel(const std::function<std::string()>& measurement) {
  const auto stream = contract::new_stream();
  contract::Hold hold(stream);
  std::promise<void> measured;
  const auto releaser = std::async(std::launch::async, [&hold, over = measured.get_future()] {
    over.wait_for(std::chrono::seconds(1));
    hold.release();
  });
  std::string text = measurement();
  measured.set_value();
  releaser.wait();
  return text;
}

std::string time_beside_copies(const Sizes& sizes, const std::function<std::string()>& measurement) {
  const auto stream = contract::new_stream();
  const auto device = contract::allocate(sizes.piece);
  const auto host = pinned_bytes(sizes.piece);
  for (int copy = 0; copy < 128; ++copy) MUST(cuMemcpyHtoDAsync, device, host, sizes.piece, stream);
  const std::string text = measurement();
  const bool outlasted = API(cuStreamQuery)(stream) == CUDA_ERROR_NOT_READY;
  MUST(cuStreamSynchronize, stream);
  return text + (outlasted ? "" : " (the copies ended first)");
}

std::string time_registration(std::size_t size) {
  std::vector<char> host(size);
  Samples pin;
  Samples unpin;
  TIME(pin, cuMemHostRegister, host.data(), size, 0);
  TIME(unpin, cuMemHostUnregister, host.data());
  return "register " + pin.text() + ", unregister " + unpin.text();
}

}  // namespace

void measure_virtual_memory(const Sizes& sizes) {
  const CUmemAllocationProp plain = contract::properties();
  const CUmemAllocationProp exportable = contract::chunk_properties();
  for (const std::size_t size : {2 * mib, 20 * mib, 128 * mib, 512 * mib, 2048 * mib}) {
    if (size > sizes.total) continue;
    report(size_text(size) + ", plain", [&] { return time_mapping_calls(size, plain); });
    report(size_text(size) + ", exportable", [&] { return time_mapping_calls(size, exportable); });
  }
  const std::string piece = size_text(sizes.piece);
  const auto mapping = [&] { return time_mapping_calls(sizes.piece, exportable); };
  const auto registration = [&] { return time_registration(sizes.piece); };
  report(piece + ", exportable, beside a kernel", [&] { return time_beside_a_kernel(mapping); });
  report(piece + ", exportable, beside copies", [&] { return time_beside_copies(sizes, mapping); });
  report(piece + " of the host, beside a kernel", [&] { return time_beside_a_kernel(registration); });
  report(piece + " of the host, beside copies", [&] { return time_beside_copies(sizes, registration); });
}

}  // namespace costs
