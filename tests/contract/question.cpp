#include "tests/contract/question.hpp"

#include <gtest/gtest.h>

namespace contract {

void Findings::add(const std::string& subject, const std::string& finding) {
  if (!text_.empty()) text_ += "; ";
  text_ += subject + ": " + finding;
}

void ask(const std::function<std::string()>& question, const Command& wrapper) {
  static constexpr std::string_view not_asked = "not asked: ";
  Child child(
      [&](const Channel& parent) {
        try {
          parent.send(question());
        } catch (const CannotAsk& reason) {
          parent.send(std::string(not_asked) + reason.why);
        } catch (const std::runtime_error& error) {
          parent.send(std::string("no: ") + error.what());
        }
      },
      wrapper);
  std::string answer = "no: it hangs";
  try {
    answer = child.channel().receive().value_or("no: the process died");
  } catch (const std::runtime_error&) {
  }
  testing::Test::RecordProperty("answer", answer);
  std::printf("[  ANSWER  ] %s: %s\n", testing::UnitTest::GetInstance()->current_test_info()->name(),
              answer.c_str());
  if (answer.starts_with(not_asked)) GTEST_SKIP() << answer;
}

}  // namespace contract
