#include <gtest/gtest.h>

#include <set>

#include "tests/harness/program.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

class Train : public testing::Test {
 protected:
  Flags job(const Flags& more = {}) const {
    return fixture_job("llama") | Flags{{"output_dir", out_}, {"max_steps", "4"}} | more;
  }
  Ended run(const Flags& more = {}) const { return run_program(command("train", job(more))); }

  testing::AssertionResult is_refused(const Flags& more,
                                      std::initializer_list<std::string_view> parts) const {
    const Ended ended = run(more);
    if (ended.status != 2 || fs::exists(out_))
      return testing::AssertionFailure() << "status " << ended.status << ": " << ended.messages;
    return mentions(ended.messages, parts);
  }

  std::set<std::string> files() const { return names_in(out_); }

  Scratch scratch_;
  fs::path out_ = scratch_ / "out";
};

TEST_F(Train, ProcessesGiveTheBitsThatThreadsDo) {
  const Flags layout{{"num_processes", "4"},
                     {"tensor_parallel_size", "2"},
                     {"zero_stage", "3"},
                     {"per_device_train_batch_size", "2"},
                     {"logging_steps", "2"}};
  const Ended ended = run(layout);
  ASSERT_EQ(ended.status, 0) << ended.messages;
  EXPECT_EQ(ended.output, "");
  EXPECT_TRUE(mentions(ended.messages, {"4 rows = 2 per device x 1 accumulated x 2 data ranks",
                                        "step 4/4  loss", "tokens/s"}));
  EXPECT_EQ(ended.messages.find('\r'), std::string::npos);
  EXPECT_EQ(files(), (std::set<std::string>{"README.md", "job.yaml", "config.json", "generation_config.json",
                                            "model.safetensors", "trainer_state.json"}));

  const Trained threads = train(job(layout));
  EXPECT_TRUE(read_tensors(out_) == threads.weights);
  const std::vector<Json> entries = logged(out_, "loss");
  ASSERT_EQ(entries.size(), 2);
  EXPECT_EQ(entries[1]["step"], 4);
  EXPECT_EQ(entries[1]["loss"], (threads.steps[2].loss + threads.steps[3].loss) / 2);
  EXPECT_EQ(entries[1]["grad_norm"], threads.steps[3].grad_norm);
  EXPECT_EQ(entries[1]["learning_rate"], threads.steps[3].learning_rate);
}

TEST_F(Train, FlagsInEverySpellingOverrideAJobFile) {
  std::string yaml;
  for (const auto& [name, value] : job({{"eval_split", "0.3"}})) yaml += fmt::format("{}: {}\n", name, value);
  const Ended ended = run_program({"train", scratch_.write("job.yaml", yaml), "--max-steps=2",
                                   "--logging_first_step", "--disable_tqdm", "false", "--json"});
  ASSERT_EQ(ended.status, 0) << ended.messages;
  const Json result = Json::parse(ended.output);
  EXPECT_EQ(result["steps"], 2);
  EXPECT_EQ(result["eval_loss"], logged(out_, "eval_loss").at(1)["eval_loss"]);
  EXPECT_EQ(logged(out_, "loss").size(), 1);
}

TEST_F(Train, BadInputIsRefusedAndLeavesNothing) {
  const std::string rows =
      scratch_.write("rows.jsonl", "{\"input_ids\": [1, 2]}\n{\"input_ids\": [1, 99]}\n");
  EXPECT_TRUE(is_refused({{"dataset_name", rows}}, {"rows.jsonl:2", "99", "61"}));
  EXPECT_TRUE(is_refused({{"eval_dataset_name", rows}}, {"rows.jsonl:2"}));
  EXPECT_TRUE(is_refused({{"dataset_name", "nowhere.jsonl"}}, {"dataset_name nowhere.jsonl"}));
  EXPECT_TRUE(is_refused({{"dataset_name", ""}}, {"dataset_name is missing"}));
  EXPECT_TRUE(is_refused({{"num_processes", "7"}, {"sequence_parallel_size", "7"}},
                         {"sequence_parallel_size 7", "6 attention heads"}));
  EXPECT_TRUE(is_refused({{"model_name_or_path", scratch_ / "nowhere"}}, {"nowhere"}));
  EXPECT_TRUE(is_refused({{"num_processes", "4"}, {"tensor_parallel_size", "4"}}, {"3 key/value heads"}));
  EXPECT_TRUE(is_refused({{"max_lenght", "9"}}, {"max_lenght", "nearest is max_length"}));
  EXPECT_TRUE(is_refused({{"use_dora", "true"}}, {"use_dora", "not supported"}));
  EXPECT_TRUE(is_refused({{"trace", rows}}, {"not a trace"}));
  EXPECT_TRUE(is_refused({{"output_dir", out_ / "a/b"}, {"dataset_name", rows}}, {"rows.jsonl:2"}));
  EXPECT_TRUE(is_refused({{"output_dir", rows + "/out"}}, {"output_dir"}));
  EXPECT_TRUE(is_refused({{"trace", rows + "/trace.json"}}, {"trace.json"}));
  EXPECT_EQ(run_program({"trian"}).status, 2);
}

TEST_F(Train, AModelIsReplacedOnlyWhenAskedAndThenWholly) {
  fs::copy(fixture("models/llama_bias"), out_);
  scratch_.write("out/model-notes.bin", "mine");
  const std::set<std::string> before = files();
  const Ended refused = run();
  EXPECT_EQ(refused.status, 2);
  EXPECT_TRUE(mentions(refused.messages, {"already holds", "--overwrite_output_dir"}));
  EXPECT_EQ(run({{"overwrite_output_dir", "true"}, {"dataset_name", out_ / "model-notes.bin"}}).status, 2);
  EXPECT_EQ(files(), before);

  ASSERT_EQ(run({{"overwrite_output_dir", "true"}, {"model_name_or_path", out_}}).status, 0);
  EXPECT_EQ(files(), (std::set<std::string>{".trained-in-place", "README.md", "job.yaml", "config.json",
                                            "expected.json", "generation_config.json", "model.safetensors",
                                            "model-notes.bin", "trainer_state.json"}));
}

TEST_F(Train, SavesInTheTypeAskedFor) {
  ASSERT_EQ(run({{"save_dtype", "bfloat16"}}).status, 0);
  Tensors rounded = train(job()).weights;
  for (auto& [name, values] : rounded) {
    for (float& value : values) value = from_bf16(to_bf16(value));
  }
  EXPECT_TRUE(read_tensors(out_) == rounded);
}

TEST_F(Train, HalfPrecisionKeepsTheSourcesType) {
  ASSERT_EQ(run({{"model_name_or_path", fixture("models/qwen2")},
                 {"fp16", "true"},
                 {"initial_scale_power", "8"},
                 {"logging_steps", "1"}})
                .status,
            0);
  EXPECT_EQ(read_json_object(out_ / "config.json")["dtype"], "bfloat16");
  EXPECT_EQ(logged(out_, "loss").at(0)["loss_scale"], 256);
}

TEST_F(Train, WithoutAGpuTheCpuIsTheDefaultAndInsistingIsRefused) {
  const Flags no_module{{"TROUPE_CUDA_MODULE", scratch_ / "missing.so"}};
  const Ended insisting = run_program(command("train", job({{"use_cpu", "false"}})), no_module);
  EXPECT_EQ(insisting.status, 2);
  EXPECT_TRUE(mentions(insisting.messages, {"no GPU can be used", "missing.so"}));

  Flags silent = job();
  silent.erase("use_cpu");
  const Ended by_default = run_program(command("train", silent), no_module);
  EXPECT_EQ(by_default.status, 0);
  EXPECT_TRUE(mentions(by_default.messages, {"Device: the CPU"}));

  const Ended doctor = run_program({"doctor"}, no_module);
  EXPECT_EQ(doctor.status, 0);
  EXPECT_TRUE(mentions(doctor.output, {"jobs run on the CPU", "install the CUDA toolkit"}));
}

TEST_F(Train, ADivergedRunFailsAndSavesNothing) {
  const Ended ended = run({{"optim", "sgd"},
                           {"learning_rate", "2e9"},
                           {"weight_decay", "2e9"},
                           {"max_steps", "20"},
                           {"num_processes", "2"}});
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(mentions(ended.messages, {"error: the ", "of step ", "lower learning_rate"}));
  EXPECT_FALSE(fs::exists(out_));
}

TEST_F(Train, WeightsThatOverflowTheSavedTypeAreNotSaved) {
  const Ended ended = run({{"learning_rate", "1e5"}, {"max_steps", "1"}, {"save_dtype", "float16"}});
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(mentions(ended.messages, {"too large for float16"}));
}

TEST_F(Train, OddStandardStreamsChangeNothing) {
  ASSERT_EQ(run().status, 0);
  const Tensors expected = read_tensors(out_);
  std::string yaml;
  for (const auto& [name, value] : job({{"overwrite_output_dir", "true"}, {"logging_steps", "1"}}))
    yaml += fmt::format("{}: {}\n", name, value);
  const std::string file = scratch_.write("job.yaml", yaml);
  for (const char* line :
       {R"("$0" train <(cat "$1"))", R"("$0" train "$1" <&- >&- 2>&-)", R"("$0" train "$1" 2>&1 | true)"}) {
    fs::remove_all(out_);
    EXPECT_EQ(run_in_shell(line, file).status, 0) << line;
    EXPECT_TRUE(read_tensors(out_) == expected) << line;
  }
  EXPECT_EQ(run_in_shell(R"("$0" train "$1" --json >/dev/full)", file).status, 1);
}

TEST_F(Train, TheTraceHasATrackForEachStreamOfEachRank) {
  ASSERT_EQ(run({{"num_processes", "4"},
                 {"tensor_parallel_size", "2"},
                 {"zero_stage", "2"},
                 {"trace", scratch_ / "trace.json"}})
                .status,
            0);
  std::map<int, std::string> tracks;
  std::set<std::string> on_last_rank;
  const Json trace = read_json_object(scratch_ / "trace.json");
  for (const Json& event : trace["traceEvents"]) {
    if (event["name"] == "thread_name") tracks[event["tid"]] = event["args"]["name"];
    if (event["ph"] == "X" && event["pid"] == 4)
      on_last_rank.insert(tracks.at(event["tid"]) + ": " + event["name"].get<std::string>());
  }
  for (const char* span : {"compute: matmul", "tensor group: all-gather", "data group: reduce-scatter",
                           "world group: all-reduce", "batch group: broadcast", "copy: copy",
                           "shard owner: copy", "optimizer: adamw"}) {
    EXPECT_TRUE(on_last_rank.contains(span)) << span;
  }
}

TEST_F(Train, ATerminalGetsAProgressBar) {
  const Ended ended = Running(command("train", job()), {}, Running::Errors::terminal).wait();
  EXPECT_TRUE(mentions(ended.messages, {"\r\x1b[K4/4 [=====", "loss", "tokens/s", "0s left"}));
}

TEST_F(Train, AFlagThatMayBeMeantToAddIsNotReplacedInSilence) {
  const auto run_with = [&](const Words& more, const Flags& variables = {}) {
    Words words = command("train", job());
    words.insert(words.end(), more.begin(), more.end());
    return run_program(words, variables);
  };
  EXPECT_TRUE(mentions(run_with({"--dataset-name=more.jsonl"}).messages, {"error:", "more.jsonl"}));
  EXPECT_TRUE(
      mentions(run_with({"--add_tokens", "a", "--add_tokens", "b"}).messages, {"error:", "after one flag"}));
  scratch_.write("home/accelerate/default_config.yaml", "num_processes: 8");
  EXPECT_TRUE(mentions(run_with({"--max_steps", "1"}, {{"HF_HOME", scratch_ / "home"}}).messages,
                       {"1 steps", "default_config.yaml is not read"}));
}

}  // namespace
}  // namespace troupe::test
