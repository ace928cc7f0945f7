// No signal, no full disk and no file that changes under a run loses its work or changes its result.
#include <cerrno>
#include <csignal>

#include "io/weights/tensor_files.hpp"
#include "tests/api/cli/saving_fixture.hpp"
#include "tests/harness/model_copy.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

class Mishaps : public SavingJobs {
 protected:
  // Stops the job's rank after a checkpoint, so that the test can act in the middle of a run.
  static pid_t hold(Running& running) {
    running.await_message("Saved checkpoint-100\n");
    const pid_t rank = running.rank_process(0);
    ::kill(rank, SIGSTOP);
    return rank;
  }

  const Flags long_{
      {"max_steps", "1000"}, {"save_steps", "100"}, {"logging_steps", "50"}, {"log_level", "debug"}};
  const Flags endless_{{"max_steps", "1000000"}, {"save_steps", "1000000"}};
};

TEST_F(Mishaps, EveryStopSignalSavesThoughItReachesTheRanksToo) {
  for (const int signal : {SIGHUP, SIGUSR1}) {
    const std::string name = std::to_string(signal);
    Running running(command("train", job(name, endless_)));
    running.await_message("step 2/");
    for (const pid_t rank : running.children()) ::kill(rank, signal);
    ::kill(running.id(), signal);
    EXPECT_TRUE(ends_with(128 + signal, running.wait(), {"Saved checkpoint-"}));
  }
}

TEST_F(Mishaps, AStandardErrorThatNobodyReadsStallsNothing) {
  ASSERT_TRUE(succeeds("whole"));
  EXPECT_EQ(Running(command("train", job("out")), {}, Running::Errors::full_pipe).wait().status, 0);
  EXPECT_TRUE(are_identical("out", "whole"));
}

TEST_F(Mishaps, ARunNeedsNeitherItsSourcesNorItsTemporaryFolders) {
  for (const std::string kind : {"use_peft", "save_only_model"}) {
    const Flags flags = long_ | Flags{{kind, "true"}};
    ASSERT_TRUE(succeeds("whole" + kind, flags));
    copy_model("qwen3", scratch_ / "base", Json::object());
    fs::create_directory(scratch_ / "temporary");
    Running running(command("train", job(kind, flags | Flags{{"model_name_or_path", scratch_ / "base"}})),
                    {{"TMPDIR", scratch_ / "temporary"}});
    const pid_t rank = hold(running);
    for (const std::string& folder :
         {kind + "/.incomplete-export", kind + "/.cache", std::string("base"), std::string("temporary")})
      fs::remove_all(scratch_ / folder);
    ::kill(rank, SIGKILL);
    EXPECT_TRUE(ends_with(0, running.wait(), {"made again"}));
    EXPECT_TRUE(are_identical(kind, "whole" + kind));
  }
}

TEST_F(Mishaps, ASaveThatLosesAFileAsItIsNamedReplacesNoCheckpoint) {
  const Flags flags{{"max_steps", "1e6"}, {"save_total_limit", "1"}, {"max_restarts", "0"}};
  const Flags robbed = killed_at_rename(0) | Flags{{"FAULT_LOSE_MANIFEST_OF", "/out/checkpoint-10"}};
  Running running(command("train", job("out", flags)), robbed);
  EXPECT_TRUE(ends_with(1, running.wait(), {"checkpoint-10 could not be saved: files vanished"}));
  EXPECT_EQ(checkpoints("out").count("checkpoint-10"), 0);
  EXPECT_EQ(checkpoints("out").size(), 1);
}

// So short a job may finish before the restart that would make a checkpoint again.
TEST_F(Mishaps, ASaveThatLosesAnyFileNeitherEndsTheJobNorIsKept) {
  ASSERT_TRUE(succeeds("whole"));
  for (const auto& [synced, lost] :
       std::map<std::string, std::string>{{"/model-files", "model-files"},
                                          {"/outline.json", "outline.json"},
                                          {"/.incomplete-export/model.safetensors", "config.json"}}) {
    const Ended ended =
        run_program(command("train", job(lost)), loses_once(scratch_.write("flag", ""), synced, lost));
    ASSERT_TRUE(ends_with(0, ended, {"could not be saved"})) << lost;
    EXPECT_TRUE(are_identical(lost, "whole")) << lost;
    EXPECT_TRUE(fs::exists(scratch_ / lost / "config.json")) << lost;
    for (const std::string& name : checkpoints(lost))
      EXPECT_TRUE(fs::exists(scratch_ / lost / name / "model-files/outline.json")) << lost << " " << name;
  }
}

TEST_F(Mishaps, ARestartRefusesWeightsThatWereWrittenTo) {
  const Flags flags{{"use_peft", "true"},
                    {"model_name_or_path", copy_model("qwen3", scratch_ / "base", Json::object())}};
  Running running(command("train", job("out", long_ | flags)));
  const pid_t rank = hold(running);
  float value = 7;
  TensorFiles(scratch_ / "base", TensorFiles::Access::write)
      .write("model.embed_tokens.weight", {{5, 6}, {1, 2}}, View::vector(&value, DType::f32, 1));
  ::kill(rank, SIGKILL);
  EXPECT_TRUE(ends_with(1, running.wait(), {"have changed since the job began", "saved up to step"}));
}

TEST_F(Mishaps, TheModelOutlivesADiskThatFillsBeforeTheLastSave) {
  const Flags flags = long_ | Flags{{"save_steps", "1000"}};
  ASSERT_TRUE(succeeds("whole", flags));
  for (const std::string only_model : {"false", "true"}) {
    Running running(command("train", job(only_model, flags | Flags{{"save_only_model", only_model}})),
                    disk_full_while(scratch_ / "full"));
    running.await_message("step 50/");
    scratch_.write("full", "");
    EXPECT_TRUE(ends_with(0, running.wait(), {"checkpoint-1000 could not be saved", "without its log"}));
    EXPECT_TRUE(read_tensors(scratch_ / only_model) == read_tensors(scratch_ / "whole"));
    fs::remove(scratch_ / "full");
  }
}

TEST_F(Mishaps, AFullDiskIsNamedBeforeStepOneAndAtAStop) {
  Running running(command("train", job("out", endless_)), disk_full_while(scratch_ / "full"));
  running.await_message("step 2/");
  scratch_.write("full", "");
  ::kill(running.id(), SIGTERM);
  EXPECT_TRUE(ends_with(128 + SIGTERM, running.wait(), {"error:", "No space left"}));
  EXPECT_TRUE(ends_with(2, run_program(command("train", job("out")), disk_full_while(scratch_ / "full")),
                        {"tokens", "No space left"}));
}

TEST_F(Mishaps, AKillAtAnyRenameLosesNeitherAModelInItsOwnFolderNorItsResult) {
  ASSERT_TRUE(succeeds("whole"));
  for (const std::string strategy : {"steps", "no"}) {
    for (int64_t nth = 1;; ++nth) {
      const std::string name = fmt::format("{}{}", strategy, nth);
      const Flags flags{{"model_name_or_path", copy_model("qwen3", scratch_ / name, Json::object())},
                        {"overwrite_output_dir", "true"},
                        {"save_strategy", strategy},
                        {"save_total_limit", "1"}};
      if (run_program(command("train", job(name, flags)), killed_at_rename(nth)).status == 0) {
        EXPECT_GT(nth, 5);
        break;
      }
      EXPECT_TRUE(strategy == "steps" ? succeeds(name, flags) : is_refused(name, flags, {"had finished"}))
          << name;
      EXPECT_TRUE(are_identical(name, "whole")) << name;
      EXPECT_EQ(checkpoints(name), strategy == "steps" ? Names{"checkpoint-10"} : Names{}) << name;
    }
  }
}

TEST_F(Mishaps, AFolderIsClaimedAlsoWhereFlockDoesNothing) {
  for (const int error : {0, ENOSYS}) {
    const std::string name = std::to_string(error);
    std::optional<Running> first(std::in_place, command("train", job(name, endless_)), flock_gives(error));
    first->await_message("step 2/");
    EXPECT_TRUE(ends_with(2, run_program(command("train", job(name)), flock_gives(error)),
                          {"another job is writing"}));
    first.reset();
    EXPECT_EQ(run_program(command("train", job(name)), flock_gives(error)).status, 0);
  }
}

}  // namespace
}  // namespace troupe::test
