#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <sys/stat.h>

#include "actors/service/sharing/setting_uses.hpp"
#include "tests/actors/service/checks_fixture.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

TEST(SettingUses, EverySettingThatTakesTextIsClassified) {
  for (const Declaration& setting : declarations())
    EXPECT_TRUE(use_of(setting)) << "say in setting_uses.hpp whether " << setting.name << " names a path";
}

RC_GTEST_PROP(Resolved, AgreesWithTheSystemWhereThePathExists, ()) {
  static const test::Scratch scratch;
  if (fs::create_directories(scratch / "a/a/a")) {
    fs::create_symlink("..", scratch / "a/up");
    fs::create_symlink("a/up/a/a/", scratch / "down");
    fs::create_symlink(scratch / "down", scratch / "a/a/far");
  }
  fs::path path = scratch.path();
  for (int parts = *rc::gen::inRange(1, 12); parts > 0; --parts) {
    const fs::path longer = path / *rc::gen::element<std::string>("a", "up", "down", "far", "..", ".");
    if (exists(longer)) path = longer;
  }
  RC_ASSERT(resolved(path).string() == canonical(path).string());
}

TEST_F(Checks, PathsBecomeAbsoluteAndConfigFilesAreReadOnce) {
  write("alice/zero.json", R"({"zero_optimization": {"stage": 2}})");
  write("alice/launch.yaml",
        "distributed_type: DEEPSPEED\nnum_processes: 2\ndeepspeed_config:\n  deepspeed_config_file: "
        "zero.json\n");
  const CheckedJob job = check({{"config_file", "launch.yaml"}, {"resume_from_checkpoint", "true"}});
  fs::remove(root_ / "alice/zero.json");
  fs::remove(root_ / "alice/launch.yaml");
  const Settings settings = parse_settings(job.settings);
  EXPECT_EQ(settings.zero_stage, 2);
  EXPECT_EQ(settings.dataset_name, root_ / "alice/rows.jsonl");
  EXPECT_EQ(settings.resume_from_checkpoint, "latest");
  EXPECT_EQ(job.record.output_dir, root_ / "alice/trainer_output");
  EXPECT_EQ(job.record.slots, 2);
  EXPECT_EQ(job.record.owner, "alice");
}

TEST_F(Checks, RewardFunctionsRunOnlyWithTheOperatorsConsent) {
  const Flags own{{"objective", "grpo"}, {"reward_funcs", "accuracy_reward,mine.length"}};
  const auto folder_of = [](const CheckedJob& job) { return parse_settings(job.settings).reward_funcs_dir; };
  EXPECT_TRUE(is_forbidden(own, "mine.length would run with the service's own rights"));
  EXPECT_EQ(folder_of(check(own, false)), root_ / "alice");
  const CheckedJob allowed = check(own, true, {.python = true});
  EXPECT_EQ(folder_of(allowed), root_ / "alice");
  EXPECT_THROW(check(own | Flags{{"reward_funcs_dir", "../bob"}}, true, {.python = true}), Refusal);

  // A module in the client's folder could stand in for one that a built-in function imports.
  const Flags built_in{{"objective", "grpo"}, {"reward_funcs", "accuracy_reward"}, {"reward_funcs_dir", "."}};
  EXPECT_EQ(folder_of(check(built_in)), "/");
  const ClientAccess restarted = confinement().access_of("alice");
  EXPECT_THROW(restarted.check(parse_settings(allowed.settings)), Refusal);
  EXPECT_THROW(restarted.check(parse_settings(check(built_in, true, {.python = true}).settings)), Refusal);
}

TEST_F(Checks, GrpoNeedsRewardsThatCanBeFound) {
  const auto is_refused = [&](const Flags& flags, std::string_view part) {
    return test::refuses([&] { check(Flags{{"objective", "grpo"}} | flags, false); }, {part});
  };
  EXPECT_TRUE(is_refused({}, "nothing to score"));
  EXPECT_TRUE(is_refused({{"reward_funcs", "a.b"}, {"reward_weights", "1,2"}}, "has 2 numbers"));
  EXPECT_TRUE(is_refused({{"reward_funcs", "a.b"}, {"reward_funcs_dir", "absent"}}, "not a folder"));
  EXPECT_TRUE(is_forbidden({{"objective", "grpo"}, {"reward_model_name_or_path", "owner/model"}}, "the hub"));
}

TEST_F(Checks, ATcpClientCannotUploadWithTheServicesToken) {
  EXPECT_TRUE(is_forbidden({{"push_to_hub", "true"}}, "the service's own token"));
}

TEST_F(Checks, AFolderToReadCannotBeWritten) {
  for (const char* name : {"output_dir", "logging_dir", "trace"})
    EXPECT_TRUE(is_forbidden({{name, "../../models/new"}}, "may write"));
}

TEST_F(Checks, NoPathInsideAConfigFileReachesOutside) {
  write("alice/job.yaml", "trace: ../bob/trace.json\n");
  write("alice/launch.yaml", "deepspeed_config:\n  deepspeed_config_file: ../bob/secret\n");
  EXPECT_TRUE(is_forbidden({{"config", "job.yaml"}}));
  EXPECT_TRUE(is_forbidden({{"config_file", "launch.yaml"}}));
  EXPECT_TRUE(is_forbidden({{"model_init_kwargs", R"({"validation_file": "../bob/secret"})"}}));
  write("alice/job.yaml", "model_init_kwargs: {config: ../bob/secret}\n");
  EXPECT_TRUE(test::refuses([&] { check({{"config", "job.yaml"}}); }, {"cannot be given there"}));
}

TEST_F(Checks, NoLinkInsideAFolderReachesOutside) {
  link("alice/data/rows.jsonl", "../rows.jsonl");
  link("alice/data/itself", ".");
  link("alice/data/more", "../more");
  write("alice/more/note", "");
  EXPECT_NO_THROW(check({{"dataset_name", "data"}}));
  link("alice/more/deep/rows.jsonl", root_ / "bob/secret");
  EXPECT_TRUE(is_forbidden({{"dataset_name", "data"}}));
  link("alice/trainer_output/runs", pool_ / "models");
  EXPECT_TRUE(is_forbidden({}, "may write"));
  link("../models/llama/tokenizer.json", root_ / "bob/secret");
  EXPECT_TRUE(is_forbidden({{"output_dir", "out"}}, "tokenizer.json"));
}

TEST_F(Checks, TcpClientsGetNoHubPortsPipesOrExtraThreads) {
  const Flags from_hub{{"model_name_or_path", "owner/model"}};
  EXPECT_TRUE(is_forbidden(from_hub, "hub"));
  EXPECT_EQ(check(from_hub, true, {.hub = true}).settings.at("model_name_or_path").text, "owner/model");
  EXPECT_TRUE(is_forbidden({{"nnodes", "2"}}, "num_machines"));
  EXPECT_TRUE(is_forbidden({{"cpu_threads", "2"}}, "cpu_threads"));
  ASSERT_EQ(::mkfifo((root_ / "alice/pipe").c_str(), 0600), 0);
  EXPECT_TRUE(is_forbidden({{"deepspeed", "pipe"}}, "a pipe"));
  EXPECT_TRUE(test::refuses([&] { check({{"deepspeed", "pipe"}}, false); }, {"a pipe"}));
}

TEST_F(Checks, EveryDatasetOfAListAGlobOrAMixtureIsAnchoredAndConfined) {
  const auto mixture = [](const std::string& id) {
    return Flags{{"dataset_name", ""},
                 {"dataset_mixture", R"({"datasets": [{"id": "rows.jsonl"}, {"id": ")" + id + R"("}]})"}};
  };
  write("alice/data/a.jsonl", "");
  const std::vector<DataSet> sets = training_sets(parse_settings(check(mixture("data/*.jsonl")).settings));
  ASSERT_EQ(sets.size(), 2);
  EXPECT_EQ(sets[0].names.at(0), root_ / "alice/rows.jsonl");
  EXPECT_EQ(sets[1].names.at(0), root_ / "alice/data/*.jsonl");

  link("alice/linked/deep/door", root_ / "bob");
  for (const std::string name : {"../bob/secret", "../*/secret", "linked/**/secret", "linked"}) {
    EXPECT_TRUE(is_forbidden(mixture(name))) << name;
    EXPECT_TRUE(is_forbidden({{"eval_dataset_name", R"(["data", ")" + name + R"("])"}})) << name;
  }
  EXPECT_TRUE(is_forbidden(mixture("owner/set"), "hub"));
  EXPECT_EQ(check({{"dataset_name", "owner/set"}}, true, {.hub = true}).settings.at("dataset_name").text,
            "owner/set");
}

TEST_F(Checks, TcpClientsDoNotGetTheServicesCredentials) {
  for (const Flags& flags :
       {Flags{{"push_to_hub", "true"}}, Flags{{"report_to", "mlflow"}}, Flags{{"report_to", "wandb"}}}) {
    EXPECT_TRUE(is_forbidden(flags, "the service's own"));
    EXPECT_NO_THROW(check(flags, false));
  }
}

TEST_F(Checks, WhatCouldNeverRunIsRefused) {
  for (const auto& [bad, words] : std::vector<std::pair<Flags, std::string>>{
           {{{"learning_rte", "1"}}, "learning_rate"},
           {{{"num_processes", "3"}, {"tensor_parallel_size", "2"}}, "tensor_parallel_size"},
           {{{"dataset_name", "absent.jsonl"}}, "absent.jsonl"},
           {{{"model_name_or_path", "."}}, "config.json"},
           {{{"use_cpu", "false"}}, "no GPUs"},
           {{{"gpu_ids", "0,1"}}, "the service chooses"}}) {
    const Flags& flags = bad;
    EXPECT_TRUE(test::refuses([&] { check(flags, false); }, {words}));
  }
}

TEST_F(Checks, OnGpusAJobTakesThemAllUnlessItSaysOtherwise) {
  const JobRecord usual = check({}, false, {}, 4).record;
  EXPECT_TRUE(usual.on_gpus && usual.slots == 4);
  const JobRecord on_cpu = check({{"use_cpu", "true"}}, false, {}, 4).record;
  EXPECT_TRUE(!on_cpu.on_gpus && on_cpu.slots == 1);
}

}  // namespace
}  // namespace troupe::service
