// Features of the runtime API that the emulator's stand-in runtime has too.
#include "steps.hpp"

__device__ unsigned* remembered;
__constant__ unsigned increment;

// Its arguments do not show which memory it uses.
__global__ void add_through_symbols() { remembered[threadIdx.x] += increment; }

void symbols(Steps& steps) {
  CHECK(cudaMemcpyToSymbol(remembered, &steps.words, sizeof steps.words));
  steps.park();
  CHECK(cudaMemcpyToSymbol(increment, steps.words, sizeof increment, 0, cudaMemcpyDeviceToDevice));
  steps.repeat([] { add_through_symbols<<<1, threads>>>(); });
}

// Only 4 MiB: asking for more managed memory than is free can hang a GPU.
void managed_memory(Steps& steps) {
  unsigned* managed = nullptr;
  CHECK(cudaMallocManaged(&managed, byte_count));
  CHECK(cudaMemcpy(managed, steps.words, byte_count, cudaMemcpyDefault));
  steps.repeat([&] {
    managed[5] += 3;
    stir<<<blocks, threads>>>(managed, 2);
    CHECK(cudaMemcpy(steps.words, managed, byte_count, cudaMemcpyDefault));
  });
  CHECK(cudaFree(managed));
}

unsigned* copy_to_pool(const Steps& steps) {
  unsigned* copy = nullptr;
  CHECK(cudaMallocAsync(&copy, byte_count, steps.stream));
  CHECK(cudaMemcpyAsync(copy, steps.words, byte_count, cudaMemcpyDefault, steps.stream));
  return copy;
}

void stir_and_return(const Steps& steps, unsigned* copy) {
  stir<<<blocks, threads, 0, steps.stream>>>(copy, 2);
  CHECK(cudaMemcpyAsync(steps.words, copy, byte_count, cudaMemcpyDefault, steps.stream));
  CHECK(cudaFreeAsync(copy, steps.stream));
}

void stream_ordered_memory(Steps& steps) {
  steps.repeat([&] {
    unsigned* copy = copy_to_pool(steps);
    steps.park();
    stir_and_return(steps, copy);
  });
}

void graph_memory(Steps& steps) {
  steps.replay(steps.capture([&] { stir_and_return(steps, copy_to_pool(steps)); }));
}

void graph_copies(Steps& steps) {
  steps.replay(steps.capture([&] {
    unsigned* second_half = steps.words + word_count / 2;
    CHECK(cudaMemcpyAsync(second_half, steps.words, byte_count / 2, cudaMemcpyDefault, steps.stream));
    CHECK(cudaMemsetAsync(steps.words, 9, 1000, steps.stream));
    stir<<<blocks, threads, 0, steps.stream>>>(steps.words, 2);
  }));
}

void pitched_memory(Steps& steps) {
  constexpr std::size_t width = 1500;
  constexpr std::size_t rows = 200;
  void* image = nullptr;
  std::size_t pitch = 0;
  CHECK(cudaMallocPitch(&image, &pitch, width, rows));
  steps.repeat([&] {
    CHECK(cudaMemcpy2D(image, pitch, steps.words, 4096, width, rows, cudaMemcpyDefault));
    steps.park();
    CHECK(cudaMemcpy2D(steps.words + 3, width, image, pitch, width, rows, cudaMemcpyDefault));
  });
  CHECK(cudaFree(image));
}

void pointer_attributes(Steps& steps) {
  unsigned* inside = steps.words + 1234;
  cudaPointerAttributes found = {};
  CHECK(cudaPointerGetAttributes(&found, inside));
  const int facts[] = {found.type, found.device, found.devicePointer == inside, found.hostPointer == nullptr};
  CHECK(cudaMemcpy(steps.words, facts, sizeof facts, cudaMemcpyDefault));
}

void device_reset(Steps& steps) {
  steps.repeat([&] {
    CHECK(cudaDeviceReset());
    steps.allocate();
    steps.park();
  });
}

int main(int argc, char** argv) {
  return run_feature(argc, argv,
                     {{"symbols", symbols},
                      {"managed_memory", managed_memory},
                      {"stream_ordered_memory", stream_ordered_memory},
                      {"graph_memory", graph_memory},
                      {"graph_copies", graph_copies},
                      {"pitched_memory", pitched_memory},
                      {"pointer_attributes", pointer_attributes},
                      {"device_reset", device_reset}});
}
