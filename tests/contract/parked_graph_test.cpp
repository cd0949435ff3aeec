// What becomes of a graph's copy and fill nodes when the handles behind their addresses go, and others come.
#include "tests/contract/graphs.hpp"
#include "tests/contract/question.hpp"

namespace contract {
namespace {

// A graph that fills one range of two handles and copies it to another. It has run once.
struct CopyingGraph {
  static constexpr std::uint32_t value = 0x600d;

  CopyingGraph() {
    MUST(cuGraphLaunch, exec, stream);
    MUST(cuCtxSynchronize);
  }

  [[nodiscard]] Owned<CUgraph> record() const {
    return capture(stream, [this] {
      MUST(cuMemsetD32Async, source.address(), value, source.size() / 4, stream);
      MUST(cuMemcpyDtoDAsync, target.address(), source.address(), source.size(), stream);
      // A driver may carry out a small copy, or one to the host, in another way.
      MUST(cuMemcpyDtoDAsync, target.address(), source.address(), 64, stream);
      MUST(cuMemcpyDtoHAsync, on_host, target.address(), 4, stream);
    });
  }

  void unmap() {
    source.unmap();
    target.unmap();
  }

  // Whether launching `which` writes to the memory that is mapped now.
  [[nodiscard]] std::string check(CUgraphExec which) const {
    *on_host.get() = 0;
    MUST(cuMemsetD8, target.address(), 0, target.size());
    MUST(cuCtxSynchronize);
    MUST(cuGraphLaunch, which, stream);
    const bool first = read_word(target.address()) == value;
    const bool last = read_word(target.address() + target.size() - 4) == value;
    return verdict(first && last && *on_host.get() == value);
  }

  [[nodiscard]] std::string check_update_from(CUgraph newer) const {
    CUgraphExecUpdateResultInfo details = {};
    const CUresult result = API(cuGraphExecUpdate)(exec, newer, &details);
    return result == CUDA_SUCCESS ? check(exec) : name_of(result);
  }

  Owned<CUstream> stream = new_stream();
  Owned<std::uint32_t*> on_host = pinned_words(1);
  ChunkedRange source{2};
  ChunkedRange target{2};
  Owned<CUgraph> graph = record();
  Owned<CUgraphExec> exec = executable(graph);
};

TEST(Question, AGraphsCopiesAndFillsFollowNewHandles) {
  ask([] {
    use_gpu();
    CopyingGraph copying;
    copying.unmap();
    const ChunkedRange takes_the_old_pages(4);
    copying.source.map_fresh_handles();
    copying.target.map_fresh_handles();
    Findings findings;
    findings.add("the old executable", copying.check(copying.exec));
    findings.add("a new executable", copying.check(executable(copying.graph)));
    findings.add("updated from the old graph", copying.check_update_from(copying.graph));
    findings.add("updated from a new graph", copying.check_update_from(copying.record()));
    return findings.text();
  });
}

TEST(Question, MemoryThatAGraphNamesIsGivenBack) {
  ask([] {
    use_gpu();
    CopyingGraph copying;
    const std::size_t size = copying.source.size() + copying.target.size();
    const std::size_t before = free_bytes();
    copying.unmap();
    return free_bytes() >= before + size ? "yes" : "no";
  });
}

// None of these calls waits at the shim's gate.
TEST(Question, AGraphCanBeHandledWhileItsMemoryIsUnmapped) {
  ask([] {
    use_gpu();
    CopyingGraph copying;
    CUgraphExec exec = nullptr;
    MUST(cuGraphInstantiate, &exec, copying.graph, 0);
    copying.unmap();
    CUgraphNode copy = nodes_of(copying.graph, CU_GRAPH_NODE_TYPE_MEMCPY).at(0);
    CUDA_MEMCPY3D parameters = {};
    CUgraph clone = nullptr;
    Findings findings;
    findings.add("reading a node", API(cuGraphMemcpyNodeGetParams)(copy, &parameters));
    findings.add("cloning", API(cuGraphClone)(&clone, copying.graph));
    findings.add("printing",
                 API(cuGraphDebugDotPrint)(copying.graph, "/dev/null", CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE));
    findings.add("disabling a node", API(cuGraphNodeSetEnabled)(exec, copy, 0));
    findings.add("enabling it", API(cuGraphNodeSetEnabled)(exec, copy, 1));
    findings.add("destroying the executable", API(cuGraphExecDestroy)(exec));
    if (clone != nullptr) findings.add("destroying the clone", API(cuGraphDestroy)(clone));
    return findings.text();
  });
}

}  // namespace
}  // namespace contract
