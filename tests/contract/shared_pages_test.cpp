// The same pages of a host store, registered more than once, and registered by threads that do nothing else.
#include <algorithm>

#include "tests/contract/host_file.hpp"

namespace contract {
namespace {

constexpr std::size_t shared_size = 4 * mib;

// One mapping of the file, registered with the driver.
class Registration {
 public:
  explicit Registration(const HostFile& file) : mapping_(file.map()), registered_(pin(mapping_)) {}

  // Fills device memory with `value`, and copies it out to the pages.
  void copy_out(std::uint32_t value) const {
    MUST(cuMemsetD32Async, device_, value, shared_size / 4, stream_);
    MUST(cuMemcpyDtoHAsync, mapping_, device_, shared_size, stream_);
    MUST(cuStreamSynchronize, stream_);
  }

  // Copies the pages in to device memory, and tells whether every word there is then `value`.
  [[nodiscard]] bool copies_in(std::uint32_t value) const {
    std::vector<std::uint32_t> words(shared_size / 4);
    MUST(cuMemcpyHtoDAsync, device_, mapping_, shared_size, stream_);
    MUST(cuStreamSynchronize, stream_);
    MUST(cuMemcpyDtoH, words.data(), device_, shared_size);
    return std::ranges::all_of(words, [value](std::uint32_t word) { return word == value; });
  }

 private:
  static Owned<void*> pin(void* start) {
    MUST(cuMemHostRegister, start, shared_size, CU_MEMHOSTREGISTER_PORTABLE);
    return {start, API(cuMemHostUnregister)};
  }

  Owned<void*> mapping_;
  Owned<void*> registered_;
  Owned<CUdeviceptr> device_ = allocate(shared_size);
  Owned<CUstream> stream_ = new_stream();
};

class SharedPages : public OnGpu {};

TEST_F(SharedPages, TwoProcessesRegisterThemAndEachReadsWhatTheOtherCopiedOut) {
  Child child([](const Channel& parent) {
    int descriptor = -1;
    ASSERT_EQ(parent.receive(&descriptor), "the file");
    const Registration theirs(HostFile(descriptor, shared_size));
    parent.send("registered");
    ASSERT_EQ(parent.receive(), "copied out");
    EXPECT_TRUE(theirs.copies_in(7));
    theirs.copy_out(8);
  });
  const HostFile file(shared_size);
  const Registration ours(file);
  child.channel().send("the file", file.descriptor());
  ASSERT_EQ(child.channel().receive(), "registered");
  ours.copy_out(7);
  child.channel().send("copied out");
  ASSERT_EQ(child.wait(), 0);
  EXPECT_TRUE(ours.copies_in(8));  // The other registration has ended, and this one must not have with it.
}

TEST_F(SharedPages, OneProcessRegistersThemAtTwoAddresses) {
  const HostFile file(shared_size);
  const Registration first(file);
  {
    const Registration second(file);
    first.copy_out(7);
    EXPECT_TRUE(second.copies_in(7));
    second.copy_out(8);
  }
  EXPECT_TRUE(first.copies_in(8));
}

TEST_F(SharedPages, ARegistrationOutlivesItsThreadAndAnotherThreadEndsIt) {
  const HostFile file(shared_size);
  std::optional<Registration> registration;
  on_other_thread([&] { registration.emplace(file); });
  registration->copy_out(7);
  on_other_thread([&] { registration.reset(); });
  EXPECT_TRUE(Registration(file).copies_in(7));
}

}  // namespace
}  // namespace contract
