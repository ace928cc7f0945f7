// `troupe dpo`, `kto`, `reward` and `grpo` as users run them: resumed, killed, and with rewards that fail.
#include <csignal>

#include "tests/api/cli/saving_fixture.hpp"
#include "tests/harness/letter_jobs.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

// Each function misbehaves in the call that the file `trouble` names, and only once.
constexpr const char* reward_functions = R"(
import os, signal, time

def is_due(state):
    due = os.path.exists("trouble") and open("trouble").read() == str(state.global_step)
    if due:
        os.remove("trouble")
    return due

def vowels(completions, **more):
    return [sum(c in "aeiou" for c in text) / (1 + len(text)) for text in completions]

def raising(trainer_state, **more):
    return [1 / 0] if is_due(trainer_state) else vowels(**more)

def waiting(trainer_state, **more):
    if is_due(trainer_state):
        print("in the reward", flush=True)
        while not os.path.exists("go"):
            time.sleep(0.01)
    return vowels(**more)
)";

class PostTrainingJobs : public SavingJobs {
 protected:
  Flags goal(const std::string& objective, const std::string& name, const Flags& more = {}) const {
    Flags flags = letter_job(scratch_, "qwen3", objective) |
                  Flags{{"output_dir", scratch_ / name},
                        {"optim", "adamw_torch"},
                        {"learning_rate", "0.003"},
                        {"max_steps", "8"},
                        {"logging_steps", "2"},
                        {"save_strategy", "steps"},
                        {"save_steps", "3"},
                        {"per_device_train_batch_size", "2"},
                        {"eval_dataset_name",
                         scratch_.write(objective + "-held-out.jsonl", letter_rows(objective, 3, 7))}};
    if (objective == "grpo") {
      scratch_.write("letters.py", reward_functions);
      flags = flags | Flags{{"reward_funcs", "letters.waiting"},
                            {"reward_funcs_dir", scratch_.path()},
                            {"num_generations", "2"},
                            {"generation_batch_size", "4"},
                            {"beta", "0.1"},
                            {"log_completions", "true"}};
    }
    return flags | more;
  }

  static Words words_of(Flags flags) { return command(flags.extract("objective").mapped(), flags); }
  static Ended tune(const Flags& flags) { return run_program(words_of(flags)); }

  testing::AssertionResult same_run(const std::string& first, const std::string& second) const {
    const fs::path log = "completions.jsonl";
    if (exists(scratch_ / second / log) &&
        read_file(scratch_ / first / log) != read_file(scratch_ / second / log))
      return testing::AssertionFailure() << "the completions differ";
    return are_identical(first, second);
  }
};

TEST_F(PostTrainingJobs, AResumedRunKeepsItsReferenceAndItsBits) {
  for (const std::string objective : {"dpo", "kto", "reward"}) {
    ASSERT_TRUE(ends_with(0, tune(goal(objective, objective)), {}));
    const Ended resumed = tune(goal(objective, objective + "-again", from(objective + "/checkpoint-3")));
    ASSERT_TRUE(ends_with(0, resumed, {"Resuming from"}));
    EXPECT_FALSE(mentions(resumed.messages, {"under the reference"}));
    EXPECT_TRUE(same_run(objective + "-again", objective)) << objective;
  }
  EXPECT_TRUE(logged(scratch_ / "dpo", "eval_rewards/margins").back().contains("eval_logps/chosen"));
}

TEST_F(PostTrainingJobs, RowsThatALongerRunMeetsAreScoredWithTheStartingWeights) {
  ASSERT_TRUE(ends_with(0, tune(goal("dpo", "whole")), {}));
  ASSERT_TRUE(ends_with(0, tune(goal("dpo", "out", {{"max_steps", "2"}})), {}));
  ASSERT_TRUE(ends_with(0, tune(goal("dpo", "longer", from("out/checkpoint-2"))), {"Scored 3 of 3 rows"}));
  EXPECT_TRUE(read_tensors(scratch_ / "longer") == read_tensors(scratch_ / "whole"));

  damage("whole/checkpoint-3/objective.json");
  ASSERT_TRUE(ends_with(0, tune(goal("dpo", "damaged", from("whole/checkpoint-3"))), {"computed again"}));
  EXPECT_TRUE(tensors_near(read_tensors(scratch_ / "damaged"), read_tensors(scratch_ / "whole"),
                           10 * fp32_tolerance));

  const Flags other{{"model_name_or_path", scratch_ / "out"}, {"resume_with_changes", "true"}};
  EXPECT_TRUE(ends_with(2, tune(goal("dpo", "other", other | from("whole/checkpoint-6"))),
                        {"reference is the model that it began with"}));
}

// Checkpoints fall inside generations, and with async_scoring before one that is sampled already.
TEST_F(PostTrainingJobs, GrpoKilledAtAnyStageEndsOnTheUnbrokenBits) {
  for (const char* lagging : {"false", "true"}) {
    const Flags flags{{"async_scoring", lagging},
                      {"log_level", "debug"},
                      {"num_processes", "2"},
                      {"per_device_train_batch_size", "1"},
                      {"zero_stage", "3"}};
    const std::string whole = std::string("whole-") + lagging;
    ASSERT_TRUE(ends_with(0, tune(goal("grpo", whole, flags)), {}));
    const std::string name = std::string("killed-") + lagging;
    scratch_.write("trouble", "4");
    fs::remove(scratch_ / "go");
    {
      Running scoring(words_of(goal("grpo", name, flags)));
      scoring.await_message("in the reward");
      ::kill(scoring.id(), SIGKILL);
      scoring.wait();
    }
    scratch_.write("trouble", "6");
    Running running(words_of(goal("grpo", name, flags)));
    running.await_message("in the reward");
    const pid_t rank = running.rank_process(1);
    scratch_.write("go", "");
    ::kill(rank, SIGKILL);
    EXPECT_TRUE(ends_with(0, running.wait(), {"Restart 1 of 3"}));
    EXPECT_TRUE(same_run(name, whole)) << lagging;
  }
}

TEST_F(PostTrainingJobs, AResumeRedoesWhatItsChangesHaveOutdated) {
  const Flags lagging{{"async_scoring", "true"}, {"max_steps", "4"}, {"logging_steps", "1"}};
  ASSERT_TRUE(ends_with(0, tune(goal("grpo", "whole", lagging | Flags{{"max_steps", "8"}})), {}));
  ASSERT_TRUE(ends_with(0, tune(goal("grpo", "out", lagging)), {}));
  const Flags further = lagging | from("out/checkpoint-4") | Flags{{"max_steps", "8"}};
  ASSERT_TRUE(ends_with(0, tune(goal("grpo", "longer", further)), {}));
  EXPECT_TRUE(read_tensors(scratch_ / "longer") == read_tensors(scratch_ / "whole"));

  const auto of_step_5 = [&](const std::string& name, const std::string& key) {
    return logged(scratch_ / name, key).at(2).at(key).get<double>();
  };
  ASSERT_TRUE(ends_with(0, tune(goal("grpo", "turned", further | Flags{{"reward_weights", "-1"}})), {}));
  EXPECT_LT(of_step_5("turned", "reward"), 0);
  EXPECT_EQ(of_step_5("turned", "reward"), -of_step_5("whole", "reward"));
  const Flags shorter = from("out/checkpoint-3") | Flags{{"max_completion_length", "2"}};
  ASSERT_TRUE(ends_with(0, tune(goal("grpo", "shorter", further | shorter)), {}));
  EXPECT_LE(of_step_5("shorter", "completions/max_length"), 2);

  const Flags still{{"learning_rate", "0"}, {"logging_steps", "1"}};
  ASSERT_TRUE(ends_with(0, tune(goal("dpo", "half", still | Flags{{"bf16", "true"}})), {}));
  ASSERT_TRUE(
      ends_with(0, tune(goal("dpo", "full", still | from("half/checkpoint-6"))), {"under the reference"}));
  EXPECT_NEAR(logged(scratch_ / "full", "loss").back()["rewards/chosen"].get<double>(), 0, 1e-6);
}

TEST_F(PostTrainingJobs, TheLogOfCompletionsReplacesNoOtherFile) {
  const Flags brief{{"max_steps", "1"}, {"overwrite_output_dir", "true"}, {"save_strategy", "no"}};
  ASSERT_TRUE(ends_with(0, tune(goal("grpo", "out", brief)), {}));
  const fs::path log = scratch_ / "out/completions.jsonl";
  const std::string first = read_file(log);
  EXPECT_TRUE(ends_with(
      2,
      tune(goal("grpo", "out",
                brief | Flags{{"dataset_name", log}, {"dataset_ignore_columns", "completion_ids"}})),
      {"among the job's data"}));
  ASSERT_TRUE(ends_with(0, tune(goal("grpo", "out", brief | Flags{{"seed", "1"}})), {"completions-2.jsonl"}));
  EXPECT_EQ(read_file(scratch_ / "out/completions-2.jsonl"), first);
  write_file(log, "my notes");
  EXPECT_TRUE(ends_with(2, tune(goal("grpo", "out", brief)), {"no log of completions"}));
  EXPECT_EQ(read_file(log), "my notes");
}

TEST_F(PostTrainingJobs, AJobThatCannotLearnSaysSo) {
  EXPECT_TRUE(
      ends_with(0, tune(goal("grpo", "out", {{"top_k", "1"}})), {"the last 4 generations teach nothing"}));
  EXPECT_TRUE(ends_with(2, tune(goal("kto", "single", {{"per_device_train_batch_size", "1"}})),
                        {"the global batch is 1"}));
  const Flags judge = letter_job(scratch_, "gpt2", "reward") | Flags{{"output_dir", scratch_ / "judge"}};
  ASSERT_TRUE(ends_with(0, tune(judge), {}));
  EXPECT_TRUE(ends_with(
      2,
      tune(goal("grpo", "long",
                {{"reward_model_name_or_path", scratch_ / "judge"}, {"max_completion_length", "50"}})),
      {"judge cannot score these rows", "64 positions"}));
}

TEST_F(PostTrainingJobs, AFailingRewardEndsTheJobWithItsTracebackAndACheckpoint) {
  const Flags flags{{"reward_funcs", "letters.raising"}};
  ASSERT_TRUE(ends_with(0, tune(goal("grpo", "whole", flags)), {}));
  scratch_.write("trouble", "4");
  EXPECT_TRUE(ends_with(1, tune(goal("grpo", "out", flags)),
                        {"step 5", "raising", "letters.py", "ZeroDivisionError", "saved up to step 4"}));
  ASSERT_TRUE(ends_with(0, tune(goal("grpo", "out", flags)), {"after step 4"}));
  EXPECT_TRUE(same_run("out", "whole"));
}

TEST_F(PostTrainingJobs, ATrainedRewardModelScoresGrpoAndEvaluates) {
  ASSERT_TRUE(ends_with(0, tune(goal("reward", "judge")), {}));
  const Json config = read_json_object(scratch_ / "judge/config.json");
  EXPECT_EQ(config["pad_token_id"], 0);
  EXPECT_EQ(config.dump().find("troupe"), std::string::npos);
  const Ended evaluated = run_program(
      {"evaluate", scratch_ / "judge/job.yaml", "--model_name_or_path", scratch_ / "judge", "--json"});
  ASSERT_TRUE(ends_with(0, evaluated, {}));
  EXPECT_NEAR(Json::parse(evaluated.output)["eval_loss"].get<double>(),
              logged(scratch_ / "judge", "eval_loss").back()["eval_loss"].get<double>(), 1e-6);

  ASSERT_TRUE(ends_with(
      0, tune(goal("grpo", "out", {{"reward_model_name_or_path", scratch_ / "judge"}, {"max_steps", "2"}})),
      {}));
  const Json entry = logged(scratch_ / "out", "reward").at(0);
  EXPECT_NEAR(entry["reward"].get<double>(),
              entry["rewards/judge/mean"].get<double>() + entry["rewards/waiting/mean"].get<double>(), 1e-9);
}

TEST_F(PostTrainingJobs, PlanAndVerifyTakeEachObjective) {
  const Flags layout{{"num_processes", "2"}, {"tensor_parallel_size", "2"}, {"optim", "sgd"}};
  for (const std::string objective : {"dpo", "kto", "reward", "grpo"}) {
    EXPECT_TRUE(ends_with(
        0, run_program(command("verify", goal(objective, "out", layout | Flags{{"steps", "2"}}))), {}))
        << objective;
    const Ended plan = run_program(command("plan", goal(objective, "out", layout)));
    EXPECT_TRUE(ends_with(0, plan, {}));
    EXPECT_EQ(static_cast<bool>(mentions(plan.output, {"key/value cache"})), objective == "grpo");
  }
  EXPECT_TRUE(ends_with(2, tune(goal("grpo", "out", {{"generation_batch_size", "16"}})),
                        {"take 8 prompts, but there are 7"}));
}

}  // namespace
}  // namespace troupe::test
