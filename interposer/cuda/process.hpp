// The session of a process that uses CUDA. It starts when the program initialises the driver.
#pragma once

#include <set>

#include "interposer/calls/process.hpp"
#include "interposer/cuda/cuda_backend.hpp"
#include "interposer/cuda/dispatch.hpp"

namespace gpuswap::shim::cuda {

class CudaProcess final : public Process {
 public:
  CudaProcess(CudaBackend& opened, const Location& location, LaunchSettings settings);

  [[nodiscard]] const Driver& driver() const { return gpus.driver(); }

  // A green context is a part of its device's primary context, which is what owns and fences its memory.
  void note_green(CUcontext context, bool green);
  [[nodiscard]] bool ever_green() const { return ever_green_; }

  Result<Owner> current_owner() override;
  bool swaps_on(Device /*device*/) override { return true; }
  bool is_host_memory(void* pointer) override;
  Result<std::optional<Session::StreamOf>> describe(Stream stream) override;
  bool has_ended_capture(Stream stream) override;
  bool wait_for(Stream stream) override;
  Result<Word> current_pool(Device device) override;
  Word default_pool(Device device) override;
  HandleProperties chunk_properties(Device device) override;
  Code try_handle(const HandleProperties& properties) override;

  CudaBackend& gpus;

 private:
  Owner owner_of(CUcontext context, Device device);

  std::atomic<bool> ever_green_ = false;
  std::mutex green_mutex_;
  std::set<CUcontext> green_;
};

inline CudaProcess* running() { return static_cast<CudaProcess*>(Process::running()); }

}  // namespace gpuswap::shim::cuda
