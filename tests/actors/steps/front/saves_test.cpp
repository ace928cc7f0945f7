#include "tests/actors/steps/front/simulation.hpp"

namespace troupe::test::front {
namespace {

namespace fs = std::filesystem;

std::vector<reply::SaveInfo> saves_in(Simulation& front) {
  return std::get<reply::Saves>(front.call(request::ListSaves{})).saves;
}

TEST(FrontSaves, AStateOutlastsTheService) {
  const Scratch folder;
  std::optional<Simulation> front(std::in_place, folder);
  const std::string model = front->open_model();
  front->train(model);
  const std::string path = front->save(model, "step 1 \u00e9"), want = front->train(model);
  EXPECT_EQ(path, "tinker://" + model + "/weights/step 1 \u00e9");
  front.emplace(folder);
  EXPECT_TRUE(is_refused(front->use(model, AdamStep{}), Cause::not_found, {path}));
  EXPECT_EQ(front->train(front->load(path)), want);
  EXPECT_NE(front->train(front->load(path, false)), want);
  const reply::SaveInfo info = saves_in(*front).at(0);
  EXPECT_EQ(std::tuple(info.path, info.shape.rank, info.updates), std::tuple(path, 4, 1));
  for (fs::path above = front->folder_of(path); above != folder.path(); above = above.parent_path())
    EXPECT_EQ(fs::status(above).permissions(), fs::perms::owner_all) << above;
}

TEST(FrontSaves, NoNameOrPathLeavesItsFolder) {
  const Scratch folder;
  Simulation front(folder);
  const std::string model = front.open_model(), path = front.save(model, "kept");
  const std::string prefix = "tinker://" + model + "/weights/";
  for (const std::string& name : std::vector<std::string>{"",
                                                          ".",
                                                          "..",
                                                          ".kept",
                                                          "../kept",
                                                          "a/b",
                                                          "a\\b",
                                                          "a\nb",
                                                          "\xff",
                                                          {"kept\0x", 6},
                                                          std::string(129, 'a')}) {
    EXPECT_TRUE(is_refused(front.use(model, request::Save{.name = name}), Cause::bad_request, {"name"}));
    EXPECT_TRUE(is_refused(front.call(request::DeleteSave{prefix + name}), Cause::bad_request, {"name"}));
  }
  for (const std::string& bad : {std::string("tinker://../weights/kept"), "tinker://" + model + "/../kept",
                                 front.folder_of(path).string()}) {
    EXPECT_TRUE(is_refused(front.open(request::SavedAdapter{bad}), Cause::bad_request, {"MODEL/KIND/NAME"}));
  }
  EXPECT_TRUE(std::get<reply::Saves>(front.call(request::ListSaves{"./" + model})).saves.empty());
  EXPECT_EQ(saves_in(front).size(), 1);
}

TEST(FrontSaves, OnlyAStateIsProtectedFromOverwritingAndASamplerKeepsItsWeights) {
  const Scratch folder;
  Simulation front(folder);
  const std::string model = front.open_model(), state = front.save(model, "latest");
  const std::string path = front.save(model, "latest", SaveKind::sampler_weights),
                    old = front.open_sampler(path);
  const request::Prompt prompt{.tokens = {1}, .seed = 1};
  const std::string before = text_of(front.sample(old, prompt));
  front.train(model);
  EXPECT_TRUE(is_refused(front.use(model, request::Save{.name = "latest"}), Cause::bad_request,
                         {state, "overwrite"}));
  front.use(model, request::Save{.name = "latest", .overwrites = true});
  front.save(model, "latest", SaveKind::sampler_weights);
  EXPECT_EQ(front.train(front.load(state)), front.train(model));
  EXPECT_NE(text_of(front.sample(front.open_sampler(path), prompt)), before);
  EXPECT_TRUE(
      is_refused(front.open(request::SavedAdapter{path, true}), Cause::bad_request, {"no optimizer"}));
  front.call(request::DeleteSave{path});
  EXPECT_TRUE(is_refused(front.call(request::OpenSampler{front.session, 9, path}), Cause::not_found, {path}));
  front.ranks.end();
  EXPECT_EQ(text_of(front.sample(old, prompt)), before);
}

TEST(FrontSaves, AnOverwriteThatWasCutShortLeavesTheOldSaveOrTheNew) {
  const Scratch folder;
  std::optional<Simulation> front(std::in_place, folder);
  const std::string model = front->open_model(), early = front->save(model, "early");
  const std::string first = front->train(model), late = front->save(model, "late"),
                    second = front->train(model);
  const fs::path parent = front->folder_of(early).parent_path();
  fs::copy(parent / "early", parent / ".late");     // After the second rename.
  fs::rename(parent / "early", parent / ".early");  // After the first.
  front.emplace(folder);
  EXPECT_EQ(front->train(front->load(early)), first);
  EXPECT_EQ(front->train(front->load(late)), second);
  EXPECT_EQ(std::distance(fs::directory_iterator(parent), {}), 2);
}

TEST(FrontSaves, ALaterRequestSeesAPeftFolder) {
  const Scratch folder;
  Simulation front(folder);
  const std::string model = front.open_model();
  front.future_of(request::UseModel{model, 1, request::Save{SaveKind::external_weights, "end"}});
  front.run(request::UseModel{model, 2, AdamStep{}});
  const steps::Reply found = front.call(request::FindFiles{"tinker://" + model + "/external_weights/end"});
  const auto& files = std::get<reply::Files>(found).by_name;
  EXPECT_EQ(read_file(files.at("adapter_config.json")), "{\"r\": 4}");
  EXPECT_TRUE(
      mentions(read_file(files.at("adapter_model.safetensors")), {"format=pt", "base_fingerprint=abcd"}));
}

TEST(FrontSaves, ASaveThatDoesNotFitOrIsDamagedSaysSo) {
  const Scratch folder;
  Simulation front(folder);
  const std::string path = front.save(front.open_model(), "state");
  const auto load_on = [&](const steps::BaseFacts& base) {
    return Simulation(folder, {}, base).open(request::SavedAdapter{path});
  };
  steps::BaseFacts other = tiny_base(), small = tiny_base();
  other.fingerprint = "ef01";
  small.description.max_rank = 2;
  EXPECT_TRUE(is_refused(load_on(other), Cause::bad_request, {"other weights", "abcd", "ef01"}));
  EXPECT_TRUE(is_refused(load_on(small), Cause::bad_request, {"rank 4", "max_lora_rank of 2"}));
  write_file(front.folder_of(path) / "adapter_model.safetensors", "1 2");
  EXPECT_TRUE(is_refused(load_on(tiny_base()), Cause::bad_request, {path, "damaged", "checksum"}));
  for (const auto& [text, part] :
       {std::pair{"{\"format\": 2}", "format 2"}, {"{\"format\": 1}", "damaged"}, {"{", "damaged"}}) {
    write_file(front.folder_of(path) / "save.json", text);
    EXPECT_TRUE(is_refused(load_on(tiny_base()), Cause::bad_request, {path, part}));
  }
  front.call(request::DeleteSave{saves_in(front).at(0).path});
  EXPECT_TRUE(saves_in(front).empty());
}

TEST(FrontSaves, ADiskThatFailsCostsOnlyThatSave) {
  const Scratch folder;
  Simulation front(folder, {.snapshot_tokens = 1});
  const std::string model = front.open_model(), twin = front.open_model(), path = front.save(model, "state");
  front.ranks.is_disk_full = true;
  const std::string first = front.train(model);
  ASSERT_EQ(front.train(twin), first);
  EXPECT_TRUE(is_refused(front.use(model, request::Save{SaveKind::weights, "state", true}), Cause::failure,
                         {"No space"}));
  front.ranks.is_disk_full = false;
  write_file(front.folder_of(path).parent_path().parent_path() / "external_weights", "in the way");
  EXPECT_TRUE(is_refused(front.use(model, request::Save{SaveKind::external_weights, "end"}), Cause::failure,
                         {"cannot save"}));
  const std::string second = front.train(twin);
  front.ranks.end();
  EXPECT_EQ(front.train(model), second);
  EXPECT_EQ(front.train(front.load(path)), first);
}

}  // namespace
}  // namespace troupe::test::front
