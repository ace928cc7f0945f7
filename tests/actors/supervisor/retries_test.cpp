#include "actors/supervisor/failures/retries.hpp"

#include <gtest/gtest.h>

#include "core/error.hpp"
#include "tests/support/flags.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using control::Transport;

std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const RunError& error) {
    return error.what();
  }
  return "";
}

TEST(Retries, BadLinksLeadToSaferTransportsAndCostNoRestart) {
  Retries retries(settings_of({{"max_restarts", "1"}}), {.gpus = {0, 1}}, 80);
  EXPECT_EQ(retries.transport(), Transport::nccl);
  retries.give_up_transport({"one", "two"});
  EXPECT_EQ(retries.transport(), Transport::nccl_no_p2p);
  retries.give_up_transport({"three"});
  EXPECT_EQ(retries.count_restart("a death"), "a death\nRestart 1 of 1");
  EXPECT_EQ(retries.transport(), Transport::host);
  EXPECT_EQ(retries.link_faults(), (std::vector<std::string>{"one; two", "three"}));
  EXPECT_TRUE(
      mentions(failure_of([&] { retries.count_restart("a stall"); }), {"a stall", "max_restarts, 1"}));
  EXPECT_EQ(failure_of([&] { retries.give_up_transport({"four"}); }), "the link test failed: four");
}

TEST(Retries, HopperFirstGivesUpNvls) {
  Retries retries(settings_of({}), {.gpus = {0, 1}}, 90);
  EXPECT_TRUE(mentions(retries.give_up_transport({"one"}), {"without NVLS"}));
  EXPECT_TRUE(mentions(retries.give_up_transport({"two"}), {"without peer-to-peer"}));
}

TEST(Retries, AnEnginesThirdFatalTrialRulesItOut) {
  Retries retries(settings_of({}), {.gpus = {0}}, 90);
  for (const Trial& trial : {Trial{"a", "1"}, {"b", "1"}, {"a", "2"}, {"a", "3"}})
    retries.give_up_kernel(trial);
  EXPECT_EQ(retries.kernel_faults().fatal_trials,
            (std::vector<Trial>{{"a", "1"}, {"b", "1"}, {"a", "2"}, {"a", ""}}));
}

TEST(Retries, ANamedTransportIsTheOnlyOne) {
  Retries retries(settings_of({{"gpu_transport", "nccl"}, {"max_restarts", "0"}}), {.gpus = {0, 1}}, 80);
  EXPECT_EQ(failure_of([&] { retries.count_restart("a death"); }), "a death");
  EXPECT_TRUE(mentions(failure_of([&] { retries.give_up_transport({"one"}); }), {"gpu_transport auto"}));
}

}  // namespace
}  // namespace troupe::test
