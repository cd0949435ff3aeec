// Features of the runtime API that need a real GPU. Kernels here launch work, so it is built with -rdc=true.
#include <cooperative_groups.h>

#include "steps.hpp"

__global__ void launch_child(unsigned* words) { stir<<<blocks, threads>>>(words, 2); }

void dynamic_parallelism(Steps& steps) {
  steps.repeat([&] { launch_child<<<1, 1>>>(steps.words); });
}

__global__ void reverse_together(unsigned* words) {
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const unsigned mine = words[grid.thread_rank()];
  grid.sync();
  words[grid.size() - 1 - grid.thread_rank()] = mine + 1;
}

void cooperative_launch(Steps& steps) {
  void* arguments[] = {&steps.words};
  steps.repeat([&] { CHECK(cudaLaunchCooperativeKernel(reverse_together, blocks, threads, arguments)); });
}

__device__ unsigned* on_heap;

__global__ void keep_on_heap(const unsigned* words) {
  on_heap = static_cast<unsigned*>(malloc(threads * sizeof(unsigned)));
  for (unsigned index = 0; index < threads; ++index) on_heap[index] = words[index] + index;
}

__global__ void add_from_heap(unsigned* words) { words[threadIdx.x] += on_heap[threadIdx.x]++; }

void device_heap(Steps& steps) {
  keep_on_heap<<<1, 1>>>(steps.words);
  steps.repeat([&] { add_from_heap<<<1, threads>>>(steps.words); });
}

// The driver enlarges its own memory for stacks at the first launch of this.
__global__ void use_large_stack(unsigned* words) {
  constexpr unsigned depth = 4096;
  volatile unsigned stack[depth];
  for (unsigned index = 0; index < depth; ++index) stack[index] = words[index] + index;
  words[1] += stack[words[0] % depth];
}

void large_stack(Steps& steps) {
  steps.repeat([&] { use_large_stack<<<1, 1>>>(steps.words); });
}

__global__ void add_texels(cudaTextureObject_t texture, unsigned* to) {
  to[threadIdx.x] += tex1Dfetch<unsigned>(texture, static_cast<int>(threadIdx.x));
}

void texture_object(Steps& steps) {
  cudaResourceDesc resource = {};
  resource.resType = cudaResourceTypeLinear;
  resource.res.linear.devPtr = steps.words;
  resource.res.linear.desc = cudaCreateChannelDesc<unsigned>();
  resource.res.linear.sizeInBytes = threads * sizeof(unsigned);
  const cudaTextureDesc sampling = {};
  cudaTextureObject_t texture = 0;
  CHECK(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  steps.repeat([&] { add_texels<<<1, threads>>>(texture, steps.words + word_count / 2); });
  CHECK(cudaDestroyTextureObject(texture));
}

void arrays(Steps& steps) {
  constexpr std::size_t side = 128;
  constexpr std::size_t row = side * sizeof(unsigned);
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<unsigned>();
  cudaArray_t array = nullptr;
  CHECK(cudaMallocArray(&array, &format, side, side));
  steps.repeat([&] {
    CHECK(cudaMemcpy2DToArray(array, 0, 0, steps.words, row, row, side, cudaMemcpyDeviceToDevice));
    steps.park();
    CHECK(cudaMemcpy2DFromArray(steps.words + 7, row, array, 0, 0, row, side, cudaMemcpyDeviceToDevice));
  });
  CHECK(cudaFreeArray(array));
}

void volumes(Steps& steps) {
  const cudaExtent extent = make_cudaExtent(600, 50, 10);
  cudaMemcpy3DParms copy = {};
  CHECK(cudaMalloc3D(&copy.srcPtr, extent));
  copy.dstPtr = make_cudaPitchedPtr(steps.words, extent.width, extent.width, extent.height);
  copy.extent = extent;
  copy.kind = cudaMemcpyDeviceToDevice;
  steps.park();
  CHECK(cudaMemset3D(copy.srcPtr, 5, extent));
  steps.repeat([&] { CHECK(cudaMemcpy3D(&copy)); });
  CHECK(cudaFree(copy.srcPtr.ptr));
}

__global__ void count_to_a_multiple(cudaGraphConditionalHandle again, unsigned* counter) {
  *counter += 1;
  cudaGraphSetConditional(again, *counter % 8 != 0);
}

void graph_loop(Steps& steps) {
  cudaGraph_t graph = nullptr;
  CHECK(cudaGraphCreate(&graph, 0));
  cudaGraphNodeParams loop = {};
  loop.type = cudaGraphNodeTypeConditional;
  loop.conditional.type = cudaGraphCondTypeWhile;
  loop.conditional.size = 1;
  CHECK(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  cudaGraphNode_t node = nullptr;
  CHECK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));

  cudaGraph_t body = loop.conditional.phGraph_out[0];
  CHECK(cudaStreamBeginCaptureToGraph(steps.stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  stir<<<blocks, threads, 0, steps.stream>>>(steps.words, 2);
  count_to_a_multiple<<<1, 1, 0, steps.stream>>>(loop.conditional.handle, steps.words + 1);
  CHECK(cudaStreamEndCapture(steps.stream, &body));
  steps.replay(graph);
}

__global__ void launch_graph(cudaGraphExec_t graph) {
  if (cudaGraphLaunch(graph, cudaStreamGraphFireAndForget) != cudaSuccess) __trap();
}

void graph_launched_by_a_kernel(Steps& steps) {
  cudaGraph_t inner = steps.capture([&] {
    stir<<<blocks, threads, 0, steps.stream>>>(steps.words, 2);
    CHECK(cudaMemcpyAsync(steps.words + word_count / 2, steps.words, 8192, cudaMemcpyDefault, steps.stream));
  });
  cudaGraphExec_t uploaded = nullptr;
  CHECK(cudaGraphInstantiateWithFlags(&uploaded, inner, cudaGraphInstantiateFlagDeviceLaunch));
  CHECK(cudaGraphUpload(uploaded, steps.stream));
  cudaGraph_t outer = steps.capture([&] { launch_graph<<<1, 1, 0, steps.stream>>>(uploaded); });
  steps.replay(outer, cudaGraphInstantiateFlagDeviceLaunch);
}

void persisting_cache(Steps& steps) {
  cudaStreamAttrValue attribute = {};
  attribute.accessPolicyWindow.base_ptr = steps.words;
  attribute.accessPolicyWindow.num_bytes = byte_count / 4;
  attribute.accessPolicyWindow.hitRatio = 1;
  attribute.accessPolicyWindow.hitProp = cudaAccessPropertyPersisting;
  attribute.accessPolicyWindow.missProp = cudaAccessPropertyStreaming;
  CHECK(cudaStreamSetAttribute(steps.stream, cudaStreamAttributeAccessPolicyWindow, &attribute));
  steps.repeat([&] { stir<<<blocks, threads, 0, steps.stream>>>(steps.words, 2); });
}

int main(int argc, char** argv) {
  return run_feature(argc, argv,
                     {{"dynamic_parallelism", dynamic_parallelism},
                      {"cooperative_launch", cooperative_launch},
                      {"device_heap", device_heap},
                      {"large_stack", large_stack},
                      {"texture_object", texture_object},
                      {"arrays", arrays},
                      {"volumes", volumes},
                      {"graph_loop", graph_loop},
                      {"graph_launched_by_a_kernel", graph_launched_by_a_kernel},
                      {"persisting_cache", persisting_cache}});
}
