// Asking what is not known of real drivers: in a child process, and without judging the answer.
#pragma once

#include "tests/contract/api.hpp"
#include "tests/contract/child.hpp"

namespace contract {

// Thrown where the question cannot be put to this driver.
struct CannotAsk {
  std::string why;
};

inline std::string verdict(bool right) { return right ? "yes" : "no: the result is silently wrong"; }

// An answer in several parts, as "subject: finding; subject: finding".
class Findings {
 public:
  void add(const std::string& subject, const std::string& finding);
  void add(const std::string& subject, CUresult result) { add(subject, name_of(result)); }
  [[nodiscard]] std::string text() const { return text_; }

 private:
  std::string text_;
};

// Records and prints what `question` returns, or how it failed.
void ask(const std::function<std::string()>& question, const Command& wrapper = {});

}  // namespace contract
