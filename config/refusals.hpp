// Gathers what is wrong with a job's settings, so that one attempt shows all of it.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace troupe {

class Refusals {
 public:
  void add(const std::string& reason);
  void add(const Refusals& others);

  // Runs `check`, and keeps the message of its InputError. A subclass of that passes through.
  void attempt(const std::function<void()>& check);

  bool empty() const { return reasons_.empty(); }

  // Throws one InputError, with a line for each reason.
  void throw_if_any() const;

 private:
  std::vector<std::string> reasons_;
};

}  // namespace troupe
