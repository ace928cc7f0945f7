#include "tests/api/soak/tally.hpp"

#include <fmt/format.h>

#include <numeric>

namespace troupe::test {

const char* name_of(Fault fault) {
  static constexpr std::array names{"killed ranks",
                                    "frozen ranks",
                                    "ranks with failing writes",
                                    "ranks killed twice in one place",
                                    "killed machines",
                                    "SIGTERMs to one machine",
                                    "frozen machines",
                                    "machines started again",
                                    "resizes of the service",
                                    "killed services",
                                    "SIGTERMs to the service",
                                    "removed temporary folders",
                                    "removed inputs",
                                    "changed inputs",
                                    "full disks",
                                    "supervisors with failing writes",
                                    "killed supervisors",
                                    "SIGTERMs",
                                    "SIGHUPs",
                                    "blocked logs",
                                    "kills at a rename"};
  static_assert(names.size() == static_cast<size_t>(Fault::kill_at_rename) + 1);
  return names.at(static_cast<size_t>(fault));
}

int64_t Tally::claim(int64_t most) {
  const std::scoped_lock lock(mutex_);
  const int64_t claimed = std::min(most, unclaimed_);
  unclaimed_ -= claimed;
  return claimed;
}

void Tally::give_back(int64_t faults) {
  const std::scoped_lock lock(mutex_);
  unclaimed_ += faults;
}

void Tally::count(Section section, const std::string& row, JobKind kind) {
  const std::scoped_lock lock(mutex_);
  ++sections_[section][row].at(static_cast<size_t>(kind));
}

std::string Tally::table() const {
  const std::scoped_lock lock(mutex_);
  constexpr std::array titles{"Faults that hit a running job", "Of those faults", "Runs"};
  const auto line = [](std::string_view name, const auto& cells, const auto& sum) {
    return fmt::format("| {:<46} | {:>10} | {:>5} |\n", name, fmt::join(cells, " | "), sum);
  };
  std::string text;
  for (const auto& [section, rows] : sections_) {
    text += "\n" + line(titles.at(static_cast<size_t>(section)), job_kind_names, "All");
    text += line("---", std::vector<std::string_view>(job_kind_names.size(), "--:"), "--:");
    Row sums{};
    for (const auto& [name, row] : rows) {
      text += line(name, row, std::reduce(row.begin(), row.end()));
      std::ranges::transform(sums, row, sums.begin(), std::plus());
    }
    if (section == Section::faults) text += line("all", sums, std::reduce(sums.begin(), sums.end()));
  }
  return text;
}

}  // namespace troupe::test
