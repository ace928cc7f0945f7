// What a newcomer meets first: the help, and completion.
#include <gtest/gtest.h>

#include "tests/harness/program.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

std::string completions_of(const std::string& words) {
  return run_in_shell(
             R"sh(eval "$("$0" completion)"; COMP_WORDS=(troupe $1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
                           _troupe; echo "${COMPREPLY[*]}")sh",
             words)
      .output;
}

TEST(Completion, OffersCommandsTheirOwnFlagsAndASettingsChoices) {
  EXPECT_EQ(completions_of("s"), "serve submit status stop\n");
  EXPECT_EQ(completions_of("train --tensor"), "--tensor_parallel_size\n");
  EXPECT_EQ(completions_of("serve --tensor"), "--tensor_parallel_size\n");
  EXPECT_EQ(completions_of("serve --learning"), "\n");
  EXPECT_EQ(completions_of("plan --train_sampling_strategy s"), "sequential\n");
  EXPECT_EQ(completions_of("train --dataset_name r"), "\n");
}

TEST(Help, GroupsTheCommandsAndGivesExamples) {
  EXPECT_TRUE(mentions(run_program({"--help"}).output,
                       {"Training:", "Checking a job:", "Service commands:", "Examples:"}));
  EXPECT_FALSE(mentions(run_program({"doctor", "--help"}).output, {"Examples:"}));
}

}  // namespace
}  // namespace troupe::test
