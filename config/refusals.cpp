#include "config/refusals.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <typeinfo>

#include "core/error.hpp"

namespace troupe {
namespace {

// A file with more faults is the wrong file, and each search for a near name takes time.
constexpr size_t most_refusals = 50;

constexpr std::string_view refusals_heading = "several settings are refused:\n  ";

}  // namespace

void Refusals::add(const std::string& reason) {
  // A nested check's list becomes part of this one.
  const std::string lines = reason.substr(reason.starts_with(refusals_heading) ? refusals_heading.size() : 0);
  if (reasons_.size() < most_refusals && std::ranges::count(reasons_, lines) == 0) reasons_.push_back(lines);
}

void Refusals::add(const Refusals& others) {
  for (const std::string& reason : others.reasons_) add(reason);
}

void Refusals::attempt(const std::function<void()>& check) {
  if (reasons_.size() == most_refusals) return;
  try {
    check();
  } catch (const InputError& error) {
    if (typeid(error) != typeid(InputError)) throw;
    add(error.what());
  }
}

void Refusals::throw_if_any() const {
  if (reasons_.empty()) return;
  const bool is_one = reasons_.size() == 1 && reasons_[0].find("\n  ") == std::string::npos;
  throw InputError("{}{}{}", is_one ? "" : refusals_heading, fmt::join(reasons_, "\n  "),
                   reasons_.size() == most_refusals ? "\n  The rest were not checked." : "");
}

}  // namespace troupe
