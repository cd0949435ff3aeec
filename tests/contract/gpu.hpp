// Owners for the driver's objects, and the few kernels and copies that the tests are written in.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <string>

#include "tests/contract/api.hpp"
#include "tests/contract/child.hpp"

namespace contract {

inline constexpr std::size_t mib = std::size_t{1} << 20;
inline constexpr CUmemLocation first_gpu = {CU_MEM_LOCATION_TYPE_DEVICE, 0};

// Starts CUDA, and makes the primary context of `device` current on this thread.
CUcontext use_gpu(CUdevice device = 0);
[[nodiscard]] int attribute(CUdevice_attribute which);
[[nodiscard]] int driver_version();
[[nodiscard]] std::size_t free_bytes();
[[nodiscard]] std::size_t granule(CUmemLocation location = first_gpu);

// Each test of this starts with the first GPU's primary context current.
class OnGpu : public testing::Test {
 protected:
  void SetUp() override { context = use_gpu(); }
  CUcontext context = nullptr;
};

// A handle that is given back when the last copy of this goes.
template <typename Handle>
class Owned {
 public:
  template <typename Release>
  Owned(Handle handle, Release release)
      : handle_(handle), release_(nullptr, [=](void*) { release(handle); }) {}
  operator Handle() const { return handle_; }
  [[nodiscard]] Handle get() const { return handle_; }

 private:
  Handle handle_;
  std::shared_ptr<void> release_;
};

[[nodiscard]] Owned<CUstream> new_stream(unsigned flags = CU_STREAM_NON_BLOCKING);
[[nodiscard]] Owned<CUevent> new_event(unsigned flags = CU_EVENT_DISABLE_TIMING);
[[nodiscard]] Owned<CUdeviceptr> allocate(std::size_t size);
[[nodiscard]] Owned<std::uint32_t*> pinned_words(std::size_t count);  // Zeroed, and mapped for the device.
[[nodiscard]] CUdeviceptr device_pointer(void* host);
[[nodiscard]] Owned<CUdeviceptr> reserve(std::size_t size);

[[nodiscard]] CUmemAllocationProp properties(CUmemLocation location = first_gpu,
                                             CUmemAllocationHandleType shareable = CU_MEM_HANDLE_TYPE_NONE);
[[nodiscard]] Owned<CUmemGenericAllocationHandle> create(std::size_t size,
                                                         const CUmemAllocationProp& wanted = properties());
CUresult grant(CUdeviceptr address, std::size_t size, CUmemLocation to = first_gpu,
               CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
// Maps `handle`, and grants it to the first GPU.
[[nodiscard]] Owned<CUdeviceptr> map(CUdeviceptr address, std::size_t size,
                                     CUmemGenericAllocationHandle handle);

// One granule that is reserved, created, mapped and granted. A test may unmap it.
struct Chunk {
  explicit Chunk(const CUmemAllocationProp& wanted = properties())
      : size(granule(wanted.location)),
        range(reserve(size)),
        handle(create(size, wanted)),
        address(map(range, size, handle)) {}

  std::size_t size;
  Owned<CUdeviceptr> range;
  Owned<CUmemGenericAllocationHandle> handle;
  Owned<CUdeviceptr> address;
};

// As the shim asks for its chunks: exportable and fit for RDMA, where the device allows.
[[nodiscard]] CUmemAllocationProp chunk_properties();

// A reservation with a handle of its own behind each granule, as a large allocation has under the shim.
class ChunkedRange {
 public:
  explicit ChunkedRange(std::size_t granules);

  [[nodiscard]] CUdeviceptr address() const { return range_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  // Gives the memory back, and keeps the addresses.
  void unmap() { mappings_.clear(); }
  void map_fresh_handles();

 private:
  std::size_t size_;
  Owned<CUdeviceptr> range_;
  std::vector<Owned<CUdeviceptr>> mappings_;
};

// A pool on the first GPU. A `max_size` of 0 leaves the limit to the driver.
[[nodiscard]] Owned<CUmemoryPool> new_pool(std::size_t max_size = 0,
                                           CUmemAllocationHandleType shareable = CU_MEM_HANDLE_TYPE_NONE);
// In the order of the legacy stream. The caller frees it.
[[nodiscard]] CUdeviceptr allocate_from(CUmemoryPool pool, std::size_t size);
// One of the attributes that count bytes.
[[nodiscard]] cuuint64_t pool_figure(CUmemoryPool pool, CUmemPool_attribute which);

// Whether the driver says that cuMemCreate takes HOST, or HOST_NUMA.
[[nodiscard]] bool claims_host_location(CUmemLocationType type);
// The first kind of host location on which a trial allocation succeeds.
[[nodiscard]] std::optional<CUmemLocation> host_location();

// Ends the capture that `stream` began. `instantiate` throws unless it was valid.
CUresult end_capture(CUstream stream);
[[nodiscard]] Owned<CUgraphExec> instantiate(CUstream stream);

// PTX for: store(u64 to, u32 value); move({u32 bias; u64 from; u64 to}), which adds the bias; and `Hold`'s
// kernel.
extern const char* const kernels_ptx;
// A kernel of `ptx`, which is loaded into the current context on first use.
[[nodiscard]] CUfunction kernel(const char* name, const std::string& ptx = kernels_ptx);

template <typename... Arguments>
CUresult launch(CUfunction function, CUstream stream, Arguments... arguments) {
  void* pointers[] = {&arguments...};
  return API(cuLaunchKernel)(function, 1, 1, 1, 1, 1, 1, 0, stream, pointers, nullptr);
}

// Launches a kernel that stores `value`.
void store(CUdeviceptr to, std::uint32_t value, CUstream stream = nullptr);
// Waits for the current context, and copies a word back.
[[nodiscard]] std::uint32_t read_word(CUdeviceptr from);

// A kernel that has started, and runs until it is released. Then it stores `value`, if `to` is not null. It
// releases itself after 20 s, so a call that wrongly waits for it makes a test fail and not hang.
class Hold {
 public:
  explicit Hold(CUstream stream, CUdeviceptr to = 0, std::uint32_t value = 0);
  ~Hold();

  void release();
  [[nodiscard]] bool is_held() const;
  [[nodiscard]] bool has_ended() const;

 private:
  enum Flag { released, started, ended, flag_count };
  [[nodiscard]] std::atomic_ref<std::uint32_t> flag(Flag which) const;

  Owned<std::uint32_t*> flags_;
  std::promise<void> dismiss_watchdog_;
  std::future<void> watchdog_;
};

// Runs `body` on a new thread, with this thread's context current or with none.
void on_other_thread(const std::function<void()>& body, bool with_context = true);

}  // namespace contract
