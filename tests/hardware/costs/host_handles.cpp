// What it costs to make and use host memory from cuMemCreate, which is what overflow is made of.
#include "tests/hardware/costs/measure.hpp"

namespace costs {
namespace {

std::string life_of_handles(const Sizes& sizes, CUmemLocationType type, int threads) {
  if (!contract::claims_host_location(type)) throw std::runtime_error("the device does not offer them");
  const CUmemAllocationProp wanted = contract::properties({type, 0});
  const auto stream = contract::new_stream();
  const auto device = contract::allocate(sizes.total);
  const auto range = contract::reserve(sizes.total);
  std::vector<std::optional<Owned<CUmemGenericAllocationHandle>>> handles(Sizes::pieces);
  const auto handle_at = [&](std::size_t at) -> auto& { return handles[at / sizes.piece]; };
  copy_by_kernel(device, device, 0, 1, stream);  // So that loading the kernel is not timed.

  std::string text;
  const auto note = [&](const char* name, double seconds) {
    text += (text.empty() ? "" : ", ") + (name + (" " + rate_text(sizes.total, seconds)));
  };
  const auto each_piece = [&](const std::function<void(std::size_t)>& work) {
    return seconds_over_pieces(sizes, threads, work);
  };
  const auto until_done = [&](const std::function<void()>& queue) {
    return seconds_of([&] {
      queue();
      MUST(cuStreamSynchronize, stream);
    });
  };
  const auto map = [&](std::size_t at) { MUST(cuMemMap, range + at, sizes.piece, 0, *handle_at(at), 0); };
  const auto unmap = [&](std::size_t at) { MUST(cuMemUnmap, range + at, sizes.piece); };
  const auto grant = [&](std::size_t at, std::size_t size) {
    contract::must_succeed(contract::grant(range + at, size), "cuMemSetAccess");
  };

  note("create", each_piece([&](std::size_t at) { handle_at(at) = contract::create(sizes.piece, wanted); }));
  note("map and grant", each_piece([&](std::size_t at) {
         map(at);
         grant(at, sizes.piece);
       }));
  note("copy out", until_done([&] { MUST(cuMemcpyDtoDAsync, range, device, sizes.total, stream); }));
  note("copy in", until_done([&] { MUST(cuMemcpyDtoDAsync, device, range, sizes.total, stream); }));
  note("a kernel reads", until_done([&] { copy_by_kernel(device, range, sizes.total, 256, stream); }));
  note("unmap", each_piece(unmap));
  const double mapping_again = each_piece(map);
  note("map again with one grant", mapping_again + seconds_of([&] { grant(0, sizes.total); }));
  note("unmap and release", each_piece([&](std::size_t at) {
         unmap(at);
         handle_at(at).reset();
       }));
  return text;
}

}  // namespace

void measure_host_handles(const Sizes& sizes) {
  for (const auto type : {CU_MEM_LOCATION_TYPE_HOST, CU_MEM_LOCATION_TYPE_HOST_NUMA}) {
    const std::string name = type == CU_MEM_LOCATION_TYPE_HOST ? "HOST, " : "HOST_NUMA, ";
    for (const int threads : {1, 8}) {
      report(name + threads_text(threads), [&] { return life_of_handles(sizes, type, threads); });
    }
  }
}

}  // namespace costs
