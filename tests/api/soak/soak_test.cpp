// Injects seeded faults into running jobs, each of which must end as if there had been none: on the same bits
// if it kept its layout, and else within rounding. On the way a job may be refused, if nothing is lost.
// TROUPE_SOAK_FAULTS and TROUPE_SOAK_SEED change how many faults and which. With TROUPE_SOAK_RUN, every run
// is the one of that number.
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "core/environment.hpp"
#include "core/error.hpp"
#include "tests/api/soak/broken_run.hpp"
#include "tests/api/soak/outcome.hpp"

namespace troupe::test {
namespace {

class Soak : public testing::Test {
 protected:
  void work() {
    constexpr int64_t most_failures = 5;
    const int64_t most_in_a_run = std::clamp<int64_t>(wanted_ / std::ssize(hosting_names), 1, 12);
    for (int64_t faults = 0; failures_ < most_failures && (faults = tally_.claim(most_in_a_run)) > 0;)
      run_with(faults, number_in("TROUPE_SOAK_RUN", runs_++));
  }

  // There are five kinds and four hostings, so twenty runs in a row have every pair.
  void run_with(int64_t faults, int64_t number) {
    Site site(static_cast<JobKind>(number % std::ssize(job_kind_names)));
    const auto hosting = static_cast<Hosting>(number % std::ssize(hosting_names));
    const RandomKey key = RandomKey(seed_)[number];
    Flags job;
    std::unique_ptr<BrokenRun> run;
    try {
      job = hosting == Hosting::fixed ? fixed_job(site, key[0])
                                      : elastic_job(site, reference(site.kind()).seed(), key[0]);
      run = (hosting == Hosting::service ? served_run : command_run)(
          {job, hosting, key[1], faults, is_long()}, site, tally_);
      run->run();
      tally_.count(Tally::Section::runs, hosting_names.at(static_cast<size_t>(hosting)), site.kind());
      check_outcome(*run, job, site);
    } catch (const std::exception& error) {
      ++failures_;
      ADD_FAILURE() << fmt::format("run {} of seed {}: {}\n{}\n{}", number, seed_, error.what(),
                                   Json(job).dump(), run ? run->transcript() : "");
    }
    if (run) tally_.give_back(run->unused_faults());
  }

  void check_outcome(const BrokenRun& run, const Flags& job, const Site& site) {
    const auto count = [&](const char* row) { tally_.count(Tally::Section::runs, row, site.kind()); };
    const Outcome outcome = Outcome::in(site.output());
    if (!outcome.log && !run.may_lack_log()) throw RunError("the model has no log");
    if (!outcome.log) count("that left the model without its log");
    const testing::AssertionResult same = run.may_have_changed_layout()
                                              ? reference(site.kind()).is_within_rounding(outcome)
                                              : has_same_bits(outcome, unbroken_run(job));
    if (!same) throw RunError("it differs from the unbroken run: {}", same.message());
    count(run.may_have_changed_layout() ? "that ended within rounding" : "that ended on the same bits");
  }

  const Reference& reference(JobKind kind) {
    auto& [mutex, reference] = references_.at(static_cast<size_t>(kind));
    const std::scoped_lock lock(mutex);
    if (!reference) reference.emplace(kind, seed_);
    return *reference;
  }

  int64_t number_in(const std::string& variable, int64_t otherwise) const {
    const std::optional<std::string> text = environment_.get(variable);
    return text ? std::stoll(*text) : otherwise;
  }

  bool is_long() const { return wanted_ >= 100; }

  const Environment environment_ = Environment::of_process();
  const int64_t seed_ = number_in("TROUPE_SOAK_SEED", 1);
  const int64_t wanted_ = number_in("TROUPE_SOAK_FAULTS", 12);
  Tally tally_{wanted_};
  std::atomic<int64_t> runs_ = 0;
  std::atomic<int64_t> failures_ = 0;
  std::array<std::pair<std::mutex, std::optional<Reference>>, job_kind_names.size()> references_;
};

TEST_F(Soak, EveryRunEndsAsAnUnbrokenOne) {
  // Runs spend much of their time waiting for a fault to be noticed, so several go on at once.
  std::vector<std::jthread> workers(is_long() ? 4 : 2);
  for (std::jthread& worker : workers) worker = std::jthread([this] { work(); });
  workers.clear();
  fmt::print("{}", tally_.table());
}

}  // namespace
}  // namespace troupe::test
