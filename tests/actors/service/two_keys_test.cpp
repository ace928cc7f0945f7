// What alice's jobs can learn of bob's files. tests/api/clients/sharing_test.py tries the operations.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "actors/service/sharing/setting_uses.hpp"
#include "io/hub/hub_settings.hpp"
#include "tests/actors/service/checks_fixture.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

// A TCP client's cache_dir is dropped.
std::vector<std::string> names_of_paths() {
  std::vector<std::string> names{"config",          "config_file",       "deepspeed", "deepspeed_config_file",
                                 "validation_file", "accelerator_config"};
  for (const Declaration& setting : declarations()) {
    if (use_of(setting) != Use::nothing && setting.name != "cache_dir") names.emplace_back(setting.name);
  }
  return names;
}

Flags naming(const std::string& name, const std::string& path) {
  const std::string mixture = R"({"datasets": [{"id": ")" + path + R"("}]})";
  if (name == "dataset_mixture") return {{name, mixture}, {"dataset_name", ""}};
  return {{name, path}, {"objective", name.starts_with("reward_") ? "grpo" : "sft"}};
}

TEST_F(Checks, NoSettingReachesTheOthersFilesOrTellsWhetherTheyExist) {
  record_.earlier_outputs[pool_ / "earlier"] = {"bob"};
  link("alice/door", root_ / "bob");
  link("alice/dangling", "../bob/new");
  link("alice/box/deep/file", "../../../bob/theirs/file");
  link("../shared-door", "troupe-clients/bob");
  std::map<std::pair<std::string, std::string>, std::string> answers;
  for (const bool exists : {false, true}) {
    if (exists) {
      for (const char* file : {"bob/theirs/file", "../earlier/file", "../../outside/file"}) write(file, "[");
      link("bob/way", pool_ / "models/llama");
    }
    for (const std::string& name : names_of_paths()) {
      for (const std::string& path : std::vector<std::string>{root_ / "bob/theirs",
                                                              "../bob",
                                                              "../bob/theirs/file",
                                                              "door/theirs",
                                                              "dangling",
                                                              "box",
                                                              "missing/../door/theirs",
                                                              "door/../bob",
                                                              "../bob/theirs/../../alice/rows.jsonl",
                                                              "../bob/way",
                                                              "..",
                                                              pool_,
                                                              pool_ / "shared-door/theirs",
                                                              pool_ / "earlier",
                                                              pool_ / "earlier/file",
                                                              "../bob/*/file",
                                                              "../*/theirs/file",
                                                              "*/../../bob/theirs/file",
                                                              "../../../outside/file",
                                                              "../../../outside/../pool/models/llama"}) {
        const std::string answer = answer_to(naming(name, path));
        EXPECT_TRUE(test::mentions(answer, {"forbidden", "outside the folders"})) << name << " " << path;
        EXPECT_EQ(answers.try_emplace({name, path}, answer).first->second, answer);
      }
    }
  }
  EXPECT_FALSE(check({{"cache_dir", "../bob"}}).settings.contains("cache_dir"));
  EXPECT_EQ(check({{"output_dir", "door/out"}}, false).record.output_dir, root_ / "bob/out");
}

TEST_F(Checks, NoSettingReachesTheOthersFilesThroughAHardLink) {
  write("alice/box/note", "");
  fs::create_hard_link(root_ / "alice/box/note", root_ / "alice/second-name");
  EXPECT_EQ(answer_to({{"dataset_name", "box"}}), "ok");
  for (const fs::path& twin : {root_ / "alice/box/twin", pool_ / "models/twin"}) {
    fs::create_hard_link(root_ / "bob/secret", twin);
    for (const std::string& name : names_of_paths()) {
      for (const fs::path& path : {twin, twin.parent_path()})
        EXPECT_TRUE(is_forbidden(naming(name, path))) << name << " " << path;
    }
    fs::remove(twin);
  }
  fs::create_hard_link(pool_ / "models/llama/config.json", root_ / "alice/trace.json");
  EXPECT_TRUE(is_forbidden({{"trace", "trace.json"}}, "would change too"));
}

TEST_F(Checks, NeitherTheStartingFolderNorANameOnTheHubShowsTheOthersFiles) {
  record_.earlier_outputs[pool_ / "earlier"] = {"bob"};
  const auto answers = [&] {
    std::vector<std::string> all;
    for (const fs::path& directory : {fs::path(), root_ / "bob", root_, pool_}) {
      directory_ = directory;
      for (const std::string& name : names_of_paths()) {
        for (const char* path : {"theirs", "bob/theirs", "earlier/theirs", "*/theirs"})
          all.push_back(answer_to(naming(name, path), {.hub = true}));
      }
    }
    return all;
  };
  const std::vector<std::string> before = answers();
  for (const char* file : {"bob/theirs/config.json", "../earlier/theirs/config.json"}) write(file, "[");
  EXPECT_EQ(answers(), before);
}

TEST_F(Checks, AModelThatAFileNamesIsCheckedLikeASetting) {
  const ClientAccess alice = ClientAccess::from(confinement().access_of("alice").stored());
  EXPECT_NO_THROW(alice.check_reached(pool_ / "models/llama"));
  EXPECT_TRUE(test::refuses([&] { alice.check_reached(root_ / "alice/out/../../bob"); }, {"outside"}));
  EXPECT_TRUE(test::refuses([&] { alice.check_reached("owner/model"); }, {"--allow_hub"}));
  EXPECT_NO_THROW(confinement({.hub = true}).access_of("alice").check_reached("owner/model"));
}

TEST_F(Checks, InputsMayBeSharedAndOutputsAreTheClientsOwn) {
  write("../rows.jsonl", "");
  write("../more.jsonl", "");
  const Flags job{{"model_name_or_path", "models/llama"}, {"eval_dataset_name", "m*.jsonl"}};
  Settings settings = parse_settings(check(job).settings);
  EXPECT_EQ(settings.model_name_or_path, pool_ / "models/llama");
  EXPECT_EQ(settings.dataset_name, root_ / "alice/rows.jsonl");
  EXPECT_EQ(settings.eval_dataset_name, pool_ / "m*.jsonl");
  directory_ = pool_;
  settings = parse_settings(check(job).settings);
  EXPECT_EQ(settings.dataset_name, pool_ / "rows.jsonl");
  EXPECT_EQ(settings.output_dir, root_ / "alice/trainer_output");
  for (const fs::path& path : {pool_ / "out", root_ / "alice", root_ / "alice/.hub/x"})
    EXPECT_TRUE(is_forbidden(job | Flags{{"output_dir", path}}, "may write")) << path;
}

TEST_F(Checks, TheServicesTokenAndCacheNeedAConsentOfTheirOwn) {
  write("../home/token", "hf_filed");
  write("../home/hub/models--gated/config.json", "{}");
  environment_ = Environment({{"HF_HOME", pool_ / "home"}, {"HF_TOKEN", "hf_set"}, {"WANDB_API_KEY", "key"}});
  const Environment plain = confinement({.hub = true}).access_of("alice").environment_for(environment_);
  for (const std::string& entry : plain.entries())
    EXPECT_TRUE(!entry.ends_with("hf_set") && !entry.ends_with("=key")) << entry;
  EXPECT_EQ(HubSettings(plain).token, std::nullopt);
  EXPECT_EQ(HubSettings(plain).cache, root_ / "alice/.hub");
  for (const char* path : {"home/token", "home/hub/models--gated", "home"})
    EXPECT_TRUE(is_forbidden({{"dataset_name", pool_ / path}})) << path;

  const ClientAccess trusted = confinement({.hub = true, .hub_token = true}).access_of("alice");
  const HubSettings hub(trusted.environment_for(environment_));
  EXPECT_TRUE(hub.token == "hf_set" && hub.cache == pool_ / "home/hub");
  EXPECT_FALSE(trusted.places().allows(pool_ / "home/token", Access::read));
}

TEST_F(Checks, NoFlagSharesAClientsFolder) {
  const auto serving = [&](const SharingOptions& options) { return Confinement(options, record_, {}); };
  EXPECT_TRUE(test::refuses([&] { serving({{pool_}, {root_ / "bob"}}); }, {"cannot be shared"}));
  EXPECT_FALSE(serving({{pool_}, {pool_.parent_path()}})
                   .access_of("alice")
                   .places()
                   .allows(root_ / "bob", Access::read));
  link("carol", "bob");
  EXPECT_TRUE(test::refuses([&] { serving({.allow_dir = {pool_}, .clients = {"carol"}}); }, {"is a link"}));

  // The operator has put another folder first.
  record_.clients_folders = {root_};
  const ClientPlaces places = serving({{pool_ / "models", pool_}}).access_of("alice").places();
  EXPECT_TRUE(places.allows(root_ / "alice/out", Access::write));
  EXPECT_FALSE(places.allows(root_ / "bob/secret", Access::read));
}

RC_GTEST_PROP(FolderNames, ArePlainAndDifferEvenInOneLetterCase, ()) {
  const auto names = rc::gen::container<std::string>(
      rc::gen::element('a', 'A', '.', '_', '-', '+', '*', '/', ' ', '\n', '\xC3'));
  const std::string one = *rc::gen::scale(0.05, names);
  const std::string other = *names;
  for (const std::string& folder : {folder_name_for(one), folder_name_for(other)}) {
    RC_ASSERT(folder.find_first_not_of("abcdef0123456789._-+") == std::string::npos);
    RC_ASSERT(!folder.empty() && folder.size() < 100U && folder[0] != '.' && folder[0] != '-');
  }
  RC_ASSERT((folder_name_for(one) == folder_name_for(other)) == (one == other));
  RC_ASSERT(folder_name_for(folder_name_for(one + "A")) != folder_name_for(one + "A"));
}

}  // namespace
}  // namespace troupe::service
