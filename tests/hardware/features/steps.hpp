// What the programs that use the runtime API's features share: their memory, and their side of parking.py.
#pragma once

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#define CHECK(call) check((call), #call)

inline void check(cudaError_t result, const char* call) {
  if (result == cudaSuccess) return;
  std::fprintf(stderr, "%s returned %s\n", call, cudaGetErrorName(result));
  std::exit(1);
}

constexpr unsigned word_count = 1 << 20;
constexpr std::size_t byte_count = word_count * sizeof(unsigned);
constexpr unsigned blocks = 8;
constexpr unsigned threads = 128;

// Changes words all over the buffer, in a way that depends on the order of the calls.
static __global__ void stir(unsigned* words, unsigned salt) {
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned& word = words[thread * (word_count / (gridDim.x * blockDim.x))];
  word = word * 31 + salt + thread;
}

// One buffer of `word_count` words, whose contents are the result of each step.
class Steps {
 public:
  Steps() { allocate(); }

  // Makes the buffer and the stream, as is needed again after a reset.
  void allocate() {
    CHECK(cudaMalloc(&words, byte_count));
    CHECK(cudaMemset(words, 1, byte_count));
    CHECK(cudaStreamCreate(&stream));
  }

  // Ends a step. When this returns the process has been parked, so the next call meets memory that is away.
  void park() {
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
    stir<<<blocks, threads>>>(words, 1);
    std::vector<unsigned> found(word_count);
    CHECK(cudaMemcpy(found.data(), words, byte_count, cudaMemcpyDeviceToHost));
    unsigned long long hash = 0;
    for (const unsigned word : found) hash = (hash ^ word) * 0x100000001b3;
    answer(std::to_string(hash));
  }

  // The graph of what `work` submits to `stream`.
  template <typename Work>
  cudaGraph_t capture(Work work) const {
    cudaGraph_t graph = nullptr;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    CHECK(cudaStreamEndCapture(stream, &graph));
    return graph;
  }

  // Parks before the graph is instantiated, and before and after each launch.
  void replay(cudaGraph_t graph, unsigned long long flags = 0) {
    cudaGraphExec_t executable = nullptr;
    park();
    CHECK(cudaGraphInstantiateWithFlags(&executable, graph, flags));
    repeat([&] { CHECK(cudaGraphLaunch(executable, stream)); });
    CHECK(cudaGraphExecDestroy(executable));
    CHECK(cudaGraphDestroy(graph));
  }

  // Parks before each of two runs of `work`, and after the second.
  template <typename Work>
  void repeat(Work work) {
    park();
    for (int round = 0; round < 2; ++round) {
      work();
      park();
    }
  }

  static void wait_for_turn() {
    if (std::string line; !std::getline(std::cin, line)) std::exit(0);
  }

  static void answer(const std::string& value) {
    std::cout << "{\"value\": " << value << "}" << std::endl;
    wait_for_turn();
  }

  unsigned* words = nullptr;
  cudaStream_t stream = nullptr;
};

// Runs the feature that the only argument names.
inline int run_feature(int argc, char** argv, const std::map<std::string, void (*)(Steps&)>& features) {
  const auto feature = features.find(argc == 2 ? argv[1] : "");
  if (feature == features.end()) {
    std::cerr << "name one of:";
    for (const auto& [name, function] : features) std::cerr << " " << name;
    std::cerr << "\n";
    return 2;
  }
  Steps::wait_for_turn();
  Steps steps;
  steps.park();
  feature->second(steps);
  steps.park();
  Steps::answer("null");
  return 0;
}
