#include "tests/api/soak/outcome.hpp"

#include <cmath>
#include <sstream>

#include "core/error.hpp"
#include "tests/harness/program.hpp"

namespace troupe::test {
namespace {

const double rounding_bound = fp32_tolerance * std::sqrt(soak_steps);

std::vector<Json> tokens_in(const std::string& completions) {
  std::vector<Json> tokens;
  std::istringstream lines(completions);
  for (std::string line; std::getline(lines, line);) tokens.push_back(Json::parse(line).at("completion_ids"));
  return tokens;
}

// Shares of right answers are left out, since rounding decides them where DPO begins, on exact ties.
testing::AssertionResult logs_near(const Json& actual, const Json& expected) {
  if (actual.size() != expected.size())
    return testing::AssertionFailure() << actual.size() << " entries in the log, not " << expected.size();
  for (size_t index = 0; index < expected.size(); ++index) {
    for (const auto& [key, value] : expected[index].items()) {
      if (key.find("accurac") != std::string::npos) continue;
      const Json found = actual[index].value(key, Json());
      const bool is_near = value.is_number_float() && found.is_number() &&
                           std::abs(found.get<double>() - value.get<double>()) <=
                               rounding_bound * std::max(1.0, std::abs(value.get<double>()));
      if (!is_near && found != value)
        return testing::AssertionFailure()
               << key << " is " << found.dump() << " for " << expected[index].dump();
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace

Outcome Outcome::in(const std::filesystem::path& output_dir) {
  Outcome outcome{read_tensors(output_dir)};
  if (exists(output_dir / "trainer_state.json")) outcome.log = timeless_log(output_dir);
  if (exists(output_dir / "completions.jsonl"))
    outcome.completions = read_file(output_dir / "completions.jsonl");
  return outcome;
}

Outcome unbroken_run(const Flags& job) {
  const Scratch scratch;
  const Ended ended = run_program(command("train", job | Flags{{"output_dir", scratch / "out"},
                                                               {"save_strategy", "no"},
                                                               {"snapshot_seconds", "0"},
                                                               {"heartbeat_timeout", "60"},
                                                               {"max_restarts", "0"}}));
  if (ended.status != 0) throw RunError("the unbroken run ended with {}: {}", ended.status, ended.messages);
  return Outcome::in(scratch / "out");
}

testing::AssertionResult has_same_bits(const Outcome& actual, const Outcome& expected) {
  if (actual.weights != expected.weights)
    return testing::AssertionFailure() << tensors_near(actual.weights, expected.weights, 0).message();
  if (!actual.log) return testing::AssertionSuccess();
  if (*actual.log != *expected.log)
    return testing::AssertionFailure()
           << "the logs differ: " << Json::diff(*expected.log, *actual.log).dump();
  if (actual.completions != expected.completions)
    return testing::AssertionFailure() << "the logs of completions differ";
  return testing::AssertionSuccess();
}

Reference::Reference(JobKind kind, int64_t first_seed) : seed_(first_seed) {
  const Site site(kind);
  const auto run = [&](const Flags& changes) { return unbroken_run(elastic_recipe(site, seed_) | changes); };
  const double rate = std::stod(elastic_recipe(site, seed_).at("learning_rate"));
  const auto bears = [&](double nudge) {
    return is_within_rounding(run({{"learning_rate", fmt::format("{}", rate * (1 + nudge))}}));
  };
  for (;; ++seed_) {
    start_ = run({{"learning_rate", "0"}, {"max_steps", "1"}}).weights;
    end_ = run({});
    testing::AssertionResult steady = bears(fp32_tolerance);
    if (steady) steady = bears(-fp32_tolerance);
    if (steady) break;
    if (seed_ == first_seed + 9)
      throw RunError("ten seeds are too sensitive to rounding: {}", steady.message());
  }
  if (is_within_rounding({run({{"max_steps", std::to_string(soak_steps - 1)}}).weights}))
    throw RunError("the weights of a run that lacks a step are within the bound");
}

testing::AssertionResult Reference::is_within_rounding(const Outcome& actual) const {
  if (actual.log && tokens_in(actual.completions) != tokens_in(end_.completions))
    return testing::AssertionFailure() << "the completions have other tokens";
  const testing::AssertionResult near = tensors_near(change_between(start_, actual.weights),
                                                     change_between(start_, end_.weights), rounding_bound);
  return near && actual.log ? logs_near(*actual.log, *end_.log) : near;
}

}  // namespace troupe::test
