#include "common/protocol/wire.hpp"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "tests/unit/support.hpp"

namespace gpuswap {
namespace {

const Order order{7, Action::evict, {{"GPU-1", 6_MiB}, {"GPU-2", 0_B}}, false};

TEST(Wire, AFrameIsALengthAndOneJsonObject) {
  const std::string text = R"({"version":1,"id":3,"type":"get_memory","gpu":"GPU-1"})";
  EXPECT_EQ(encode({3, GetMemory{"GPU-1"}}), std::string("\x36\0\0\0", 4) + text);
}

TEST(Wire, FramesSurviveArrivingAByteAtATime) {
  std::string arrived;
  std::vector<Frame> frames;
  for (const char byte : encode({0, order}) + encode({9, Reclaim{.tenant = "ada"}})) {
    if (const auto frame = *take_frame(arrived += byte, max_request_size)) frames.push_back(*frame);
  }
  ASSERT_EQ(frames.size(), 2);
  EXPECT_EQ(std::get<Order>(frames[0].message), order);
  EXPECT_EQ(frames[1].id, 9);
  EXPECT_EQ(std::get<Reclaim>(frames[1].message).tenant, "ada");
  EXPECT_EQ(std::get<Reclaim>(frames[1].message).session, std::nullopt);
}

TEST(Wire, ANameThatIsNotUtf8StillTravels) {
  std::string bytes = encode({1, Hello{.name = "caf\xe9"}});
  EXPECT_EQ(std::get<Hello>((*take_frame(bytes, max_request_size))->message).name, "caf\xef\xbf\xbd");
}

// The reader fills in defaults, so every default has to be zero.
TEST(Wire, AReportLeavesOutItsZerosAndArrivesWhole) {
  EXPECT_TRUE(encode({0, Report{.gpus = {{}}}}).ends_with(R"("type":"report","gpus":[{}]})"));
  const Report report{.order = 3, .gpus = {{.gpu = "GPU-1", .parked = 2_MiB}}, .saved = {.zero_bytes = 1}};
  std::string bytes = encode({0, report});
  EXPECT_EQ(std::get<Report>((*take_frame(bytes, max_request_size))->message), report);
}

TEST(Wire, BracketsInAStringAreNoNesting) {
  const std::string name = "\\\"" + std::string(100, '[');
  std::string bytes = encode({1, Hello{.name = name}});
  EXPECT_EQ(std::get<Hello>((*take_frame(bytes, max_request_size))->message).name, name);
}

RC_GTEST_PROP(Wire, ADamagedFrameIsAMessageOrAnErrorThatSaysSo, (std::size_t where, char with)) {
  std::string bytes = encode({1, order});
  bytes[where % bytes.size()] = with;
  const auto frame = take_frame(bytes, max_request_size);
  RC_ASSERT((frame || frame.error().message.starts_with("malformed message: ")));
}

}  // namespace
}  // namespace gpuswap
