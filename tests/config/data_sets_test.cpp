// Recipes in the shapes of alignment-handbook and TRL, and the datasets that they come to.
#include "config/data_sets.hpp"

#include "config/config_tree.hpp"
#include "tests/config/resolved.hpp"

namespace troupe::test {
namespace {

using Sets = std::vector<DataSet>;

constexpr const char* handbook_recipe = R"(dataset_mixture:
  datasets:
    - id: team/chats
      config: default
      split: train_sft
      columns:
        - messages
      weight: 0.25
    - id: [a.jsonl, 'b "1", [2].jsonl']
  test_split_size: 1000
  seed: 7
eval_strategy: epoch
)";

constexpr const char* hub_recipe =
    "dataset_name: team/chats\ndataset_config: all\ndataset_train_split: train_sft\n"
    "dataset_test_split: test_sft\neval_strategy: epoch\n";

class Recipes : public testing::Test {
 protected:
  Flags recipe(const std::string& yaml) const { return {{"config", scratch_.write("job.yaml", yaml)}}; }

  const Flags local_{{"dataset_name", "rows.jsonl"}};
  const Sets local_sets_{{.names = {"rows.jsonl"}, .split = "train"}};
  Scratch scratch_;
};

TEST_F(Recipes, OnePathStaysOneAndSeveralAreAllKept) {
  for (const char* path : {"a,b.jsonl", "[a].jsonl", "[\"a\"].jsonl", "part-[0-9]"}) {
    const Settings settings = settings_of({{"dataset_name", path}});
    EXPECT_EQ(settings.dataset_name, path);
    EXPECT_EQ(training_sets(settings), (Sets{{.names = {path}, .split = "train"}}));
  }
  EXPECT_EQ(Resolved(recipe("dataset_name: ['a,b']")).settings.dataset_name, "a,b");
  const Settings several = Resolved(recipe("train_file: [a, 'b,c']\neval_dataset_name:\n- d\n- e")).settings;
  EXPECT_EQ(training_sets(several), (Sets{{.names = {"a", "b,c"}, .split = "train"}}));
  EXPECT_EQ(held_out_sets(several), (Sets{{.names = {"d", "e"}, .split = "test"}}));
}

TEST_F(Recipes, AMixtureSurvivesBeingWrittenAndExpandedAgain) {
  const Settings settings = Resolved(recipe(handbook_recipe)).settings;
  EXPECT_EQ(training_sets(settings), (Sets{{.names = {"team/chats"},
                                            .config = "default",
                                            .split = "train_sft",
                                            .columns = {"messages"},
                                            .weight = 0.25},
                                           {.names = {"a.jsonl", "b \"1\", [2].jsonl"}, .split = "train"}}));
  EXPECT_EQ(mixture_seed(settings), 7);
  EXPECT_EQ(settings.eval_split, 1000);
  EXPECT_EQ(held_out_sets(settings), Sets{});
  EXPECT_EQ(
      Resolved(recipe("dataset_mixture: " + json_string(settings.dataset_mixture))).settings.dataset_mixture,
      settings.dataset_mixture);
}

TEST_F(Recipes, TheOlderMixerEvaluatesOnItsWholeTestSplits) {
  const Settings settings =
      Resolved(recipe("dataset_mixer:\n  team/a: 1.0\n  team/b: 0.5\ndataset_configs: [x, y]\n"
                      "dataset_splits:\n- train_sft\n- test_sft\neval_strategy: epoch"))
          .settings;
  EXPECT_EQ(training_sets(settings),
            (Sets{{.names = {"team/a"}, .config = "x", .split = "train_sft"},
                  {.names = {"team/b"}, .config = "y", .split = "train_sft", .weight = 0.5}}));
  EXPECT_EQ(held_out_sets(settings), (Sets{{.names = {"team/a"}, .config = "x", .split = "test_sft"},
                                           {.names = {"team/b"}, .config = "y", .split = "test_sft"}}));
}

TEST_F(Recipes, TrlsDatasetsAreAMixtureThatOverridesTheFilesOwnName) {
  const Resolved job(
      recipe("dataset_name: unused\ndatasets:\n- path: team/a\n  name: x\n- path: json\n  data_dir: in\n"
             "  data_files: {more: [a.json, b.json]}\n  split: more\nstreaming: true\ntest_split_size: 0.1"));
  EXPECT_EQ(training_sets(job.settings), (Sets{{.names = {"team/a"}, .config = "x", .split = "train"},
                                               {.names = {"in/a.json", "in/b.json"}, .split = "train"}}));
  EXPECT_EQ(job.settings.dataset_name, "");
  EXPECT_EQ(job.settings.eval_split, 0.1);
  EXPECT_TRUE(mentions(job.report(), {"dataset_name (with a mixture)", "the whole split"}));
}

TEST_F(Recipes, EveryFaultOfAMixtureIsNamedWithItsLine) {
  EXPECT_TRUE(
      refuses_job(recipe("dataset_mixture:\n  datasets:\n  - id: a\n    wieght: 1\n  - id: b\n    weight: 2\n"
                         "  - split: train\n  seed: x"),
                  {"job.yaml:4: wieght", "nearest is weight", "job.yaml:6: weight is '2'",
                   "job.yaml:7: each set", "job.yaml:8: seed"}));
  EXPECT_TRUE(refuses_job(recipe("dataset_mixture: {datasets: []}"), {"job.yaml:1", "no rows"}));
  EXPECT_TRUE(refuses_job(recipe("dataset_mixer: {a: 0}"), {"no rows"}));
  EXPECT_TRUE(refuses_job(recipe("dataset_mixer: {a: 1}\ndataset_splits: [dev]"), {"job.yaml:2", "'dev'"}));
  EXPECT_TRUE(refuses_job(recipe("dataset_mixer: {a: 1}\ndatasets: [{path: a}]"), {"keep one"}));
  EXPECT_TRUE(refuses_job({{"eval_split", "2.5"}}, {"whole number of rows"}));
}

TEST_F(Recipes, LocalRowsReplaceARecipesDataAndItsHeldOutRows) {
  for (const char* yaml : {handbook_recipe, hub_recipe}) {
    const Resolved job(recipe(yaml) | local_);
    EXPECT_EQ(training_sets(job.settings), local_sets_);
    EXPECT_EQ(job.settings.eval_split, 0.05);
    EXPECT_TRUE(mentions(job.report(), {"(replaced by dataset_name)", "eval_split 0.05"}));
    EXPECT_EQ(Resolved(recipe(yaml) | local_ | Flags{{"eval_split", "3"}}).settings.eval_split, 3);
    EXPECT_FALSE(
        Resolved(recipe(yaml) | local_ | Flags{{"eval_strategy", "no"}}).settings.has_held_out_rows());
    EXPECT_EQ(
        held_out_sets(Resolved(recipe(yaml) | local_ | Flags{{"eval_dataset_name", "more.jsonl"}}).settings),
        (Sets{{.names = {"more.jsonl"}, .split = "test"}}));
  }
  EXPECT_EQ(
      Resolved(recipe("dataset_mixture: {datasets: [], test_split_size: 0.2}") | local_).settings.eval_split,
      0.2);
  EXPECT_TRUE(refuses_job(recipe("eval_strategy: epoch") | local_, {"need held-out rows"}));
}

TEST_F(Recipes, ACopyOfARecipesDatasetKeepsItsConfigAndSplits) {
  const Flags copy = recipe(hub_recipe) | Flags{{"dataset_name", "clone"}};
  EXPECT_EQ(held_out_sets(Resolved(copy).settings),
            (Sets{{.names = {"clone"}, .config = "all", .split = "test_sft"}}));
  EXPECT_EQ(held_out_sets(Resolved(copy | Flags{{"eval_strategy", "no"}}).settings), Sets{});
  EXPECT_EQ(held_out_sets(Resolved(copy | Flags{{"eval_dataset_name", "team/other"}}).settings).at(0).config,
            "");
  EXPECT_EQ(held_out_sets(Resolved(copy | Flags{{"eval_dataset_name", "./clone/"}}).settings).at(0).config,
            "all");
}

TEST_F(Recipes, TheirOtherKeysAreTaken) {
  const Flags file = recipe(
      "model_name_or_path: team/large\nmodel_revision: mid\nchat_template: '{{ x }}'\nddp_timeout: "
      "180000000\n"
      "packing: true\npacking_strategy: ffd\ndataset_kwargs: {add_special_tokens: false}\npush_to_hub: true\n"
      "hub_model_revision: v1\nbenchmarks: [a]\nwandb_project: p\nrdzv_endpoint: first:29400");
  const Resolved job(file);
  EXPECT_EQ(job.settings.model_revision, "main");
  EXPECT_EQ(job.settings.chat_template, "{{ x }}");
  EXPECT_EQ(job.settings.ddp_timeout, 1'000'000);
  EXPECT_EQ(job.settings.packing_strategy, "bfd");
  EXPECT_TRUE(job.settings.push_to_hub);
  EXPECT_EQ(job.settings.hub_revision, "v1");
  EXPECT_TRUE(mentions(job.report(), {"benchmarks, dataset_kwargs, model_revision (", "rdzv_endpoint",
                                      "wandb_project (without", "cut to 1000000"}));
  const Settings changed = Resolved(file | Flags{{"model_name_or_path", "team/large"},
                                                 {"chat_template_path", "t.jinja"},
                                                 {"packing_strategy", "bfd-requeue"}})
                               .settings;
  EXPECT_EQ(changed.model_revision, "mid");
  EXPECT_EQ(changed.chat_template, "");
  EXPECT_EQ(changed.packing_strategy, "bfd_split");
  EXPECT_TRUE(refuses_job({{"chat_template", "x"}, {"chat_template_path", "y"}}, {"keep one"}));
}

}  // namespace
}  // namespace troupe::test
