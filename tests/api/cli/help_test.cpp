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

TEST(Flags, AreNotTakenForTheValueThatAnotherLacks) {
  for (const Words& words : {Words{"status", "--state_dir", "--help"}, Words{"status", "--state-dir", "-h"},
                             Words{"submit", "--state_dir", "--max_steps", "3", "job.yaml"}}) {
    const Ended ended = run_program(words);
    EXPECT_EQ(ended.status, 2);
    EXPECT_TRUE(mentions(ended.messages, {"--state_dir needs a value"}));
  }
  EXPECT_EQ(run_program({"status", "--state_dir=state", "--json", "--help"}).status, 0);
}

}  // namespace
}  // namespace troupe::test
