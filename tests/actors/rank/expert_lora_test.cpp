// Adapters on experts and routers: expert parallelism, merging and generation, and transformers 4's form.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "model/weights/merge.hpp"
#include "model/weights/starting_weights.hpp"
#include "tests/harness/model_copy.hpp"
#include "tests/harness/raw_model.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

class ExpertAdapter : public testing::Test {
 protected:
  // One step takes all of the fixture's rows.
  static Flags spread(int data, int tensor, int sequence, int expert, int stage) {
    return {{"num_processes", std::to_string(data * tensor * sequence)},
            {"tensor_parallel_size", std::to_string(tensor)},
            {"sequence_parallel_size", std::to_string(sequence)},
            {"expert_parallel_size", std::to_string(expert)},
            {"zero_stage", std::to_string(stage)},
            {"per_device_train_batch_size", "2"},
            {"gradient_accumulation_steps", std::to_string(ceil_div(4, data))}};
  }

  static double first_loss(const Flags& job) { return train(job | gradient_step()).steps.at(0).loss; }

  static std::vector<int32_t> continuation(const WeightSources& sources) {
    const Flags model{{"model_name_or_path", sources.model}, {"adapter_name_or_path", sources.adapter}};
    return complete(fixture_job("mixtral") | model, {{3, 11, 18}}, 8).at(0);
  }

  // Writes an adapter of rank 2 and scale 3 with random tensors of these names and shapes.
  Tensors write_adapter(const std::map<std::string, std::vector<int64_t>>& shapes,
                        const Json& options) const {
    std::filesystem::create_directories(adapter_);
    Json config{{"peft_type", "LORA"}, {"task_type", "CAUSAL_LM"}, {"r", 2}, {"lora_alpha", 6}};
    config.update(options);
    write_json(adapter_ / adapter_config_name, config);
    RawModel raw;
    for (const auto& [name, shape] : shapes) {
      const TensorInfo tensor{.name = std::string(adapter_prefix) + name, .shape = shape};
      std::string bytes(tensor.bytes(), '\0');
      draw_weights(Parameter::Role::linear, tensor, tensor.whole(), 0.2, 1,
                   View::vector(bytes.data(), DType::f32, tensor.whole().size()));
      raw[tensor.name] = {"F32", shape, bytes};
    }
    write_raw(adapter_, raw);
    return read_tensors(adapter_);
  }

  // Mixtral's fixture as transformers 4 had it adapted.
  static std::map<std::string, std::vector<int64_t>> single_expert_shapes() {
    std::map<std::string, std::vector<int64_t>> shapes;
    const auto add = [&](const std::string& module, int64_t outputs, int64_t inputs) {
      shapes["model.layers.1.block_sparse_moe." + module + ".lora_A.weight"] = {2, inputs};
      shapes["model.layers.1.block_sparse_moe." + module + ".lora_B.weight"] = {outputs, 2};
    };
    add("gate", 4, 16);
    for (int expert = 0; expert < 4; ++expert) {
      add(fmt::format("experts.{}.w1", expert), 8, 16);
      add(fmt::format("experts.{}.w2", expert), 16, 8);
      add(fmt::format("experts.{}.w3", expert), 8, 16);
    }
    return shapes;
  }

  void merge_with(const std::filesystem::path& model) const {
    std::filesystem::remove_all(merged_);
    std::filesystem::create_directory(merged_);
    merge_adapter({{model, adapter_}, model}, merged_);
  }

  const Scratch scratch_;
  const std::filesystem::path adapter_ = scratch_ / "adapter";
  const std::filesystem::path merged_ = scratch_ / "merged";
  const Flags recomputed_{{"gradient_checkpointing", "true"}};
  const Flags on_stacks_{{"use_peft", "true"},
                         {"lora_r", "2"},
                         {"lora_dropout", "0"},
                         {"lora_target_parameters", "experts.gate_up_proj,experts.down_proj"}};
  const Flags three_steps_ = gradient_step() | Flags{{"learning_rate", "0.01"}, {"max_steps", "3"}};
};

TEST_F(ExpertAdapter, HasTheGradientsOfPeftOnExpertRanks) {
  for (const std::string model : {"qwen3_moe", "gpt_oss"}) {
    const std::filesystem::path folder = fixture("models") / model / "adapter";
    for (const Flags& layout : {spread(2, 1, 1, 2, 0), spread(4, 1, 1, 4, 3) | recomputed_,
                                spread(4, 1, 1, 2, 1) | Flags{{"offload_optimizer_device", "cpu"}},
                                spread(2, 2, 1, 2, 2) | Flags{{"keep_activations", "true"}},
                                spread(1, 2, 2, 2, 3) | Flags{{"offload_param_device", "cpu"}}}) {
      SCOPED_TRACE(model + testing::PrintToString(layout));
      const Trained trained =
          train(fixture_job(model) | gradient_step() | layout | Flags{{"adapter_name_or_path", folder}});
      EXPECT_NEAR(trained.steps.at(0).grad_norm /
                      read_json_object(folder / "expected.json")["grad_norm"].get<double>(),
                  1, fp32_tolerance);
      EXPECT_TRUE(tensors_near(gradients_in(model + "/adapter", trained.weights),
                               read_tensors(folder / "gradients"), fp32_tolerance));
    }
  }
}

TEST_F(ExpertAdapter, StartsAsTheModelAndLearnsAsOnOneRank) {
  const Flags by_modules{{"use_peft", "true"},
                         {"lora_r", "2"},
                         {"lora_dropout", "0"},
                         {"lora_target_modules", "w1,w3"},
                         {"lora_modules_to_save", "gate"}};
  for (const auto& [model, lora] : std::map<std::string, Flags>{
           {"mixtral", by_modules},
           {"qwen3_5_moe", on_stacks_ | Flags{{"lora_target_parameters", "experts.down_proj,gate.weight"}}},
           {"gemma4_moe", on_stacks_}}) {
    SCOPED_TRACE(model);
    const Flags job = fixture_job(model) | lora | three_steps_;
    const Trained one = train(job);
    EXPECT_NEAR(one.steps.at(0).loss /
                    read_json_object(fixture("models") / model / "expected.json")["loss"].get<double>(),
                1, fp32_tolerance);
    EXPECT_LT(one.steps.at(2).loss, one.steps[0].loss);
    EXPECT_TRUE(tensors_near(train(job | spread(2, 2, 1, 2, 3)).weights, one.weights, fp32_tolerance));
  }
}

TEST_F(ExpertAdapter, LearnsAsOnOneRankBesideAPackedBase) {
  for (const char* model : {"qwen3_moe", "gpt_oss"}) {
    const Flags job = fixture_job(model) | on_stacks_ | three_steps_ | Flags{{"load_in_4bit", "true"}};
    EXPECT_TRUE(tensors_near(train(job | spread(2, 2, 1, 2, 3)).weights, train(job).weights, fp32_tolerance))
        << model;
  }
}

// From 32 experts on, B is transposed by a batch of matmuls.
TEST_F(ExpertAdapter, OfManyExpertsHasStateThatFallsWithTheExpertRanks) {
  const Flags job =
      random_job(scratch_, {{"model_type", "mixtral"}, {"num_key_value_heads", 2}, {"num_local_experts", 32}},
                 {15, 16, 17, 18, 19, 20, 21}) |
      on_stacks_ | three_steps_ | Flags{{"lora_r", "4"}};
  const Trained one = train(job);
  const Trained four = train(job | spread(4, 1, 1, 4, 0));
  EXPECT_TRUE(tensors_near(four.weights, one.weights, fp32_tolerance));
  // Layers, experts, the rank, the factors' other sides, and f32.
  EXPECT_EQ(one.memory.at(0).gradients, 2 * 32 * 4 * (16 + 40 + 20 + 16) * 4);
  EXPECT_EQ(four.memory.at(3).gradients, one.memory[0].gradients / 4);
}

TEST_F(ExpertAdapter, MergesIntoAModelWithItsLossAndItsText) {
  for (const auto& [name, experts] : std::map<std::string, std::string>{
           {"gemma4_moe", "model.layers.0.experts."}, {"mixtral", "model.layers.0.mlp.experts."}}) {
    SCOPED_TRACE(name);
    const std::filesystem::path model = fixture("models") / name;
    std::map<std::string, std::vector<int64_t>> shapes{{experts + "base_layer.lora_A.weight", {8, 16}},
                                                       {experts + "base_layer.lora_B.weight", {16, 8}},
                                                       {experts + "lora_A.weight", {8, 8}},
                                                       {experts + "lora_B.weight", {16, 8}}};
    if (name == "mixtral") shapes["model.layers.1.mlp.gate.weight"] = {4, 16};
    write_adapter(shapes, {{"target_parameters", Json::array({"experts.gate_up_proj", "experts.down_proj"})},
                           {"modules_to_save", Json::array({"gate"})}});
    merge_with(model);
    const double loss = first_loss(fixture_job(name) | Flags{{"adapter_name_or_path", adapter_}});
    EXPECT_NEAR(first_loss(fixture_job(name) | Flags{{"model_name_or_path", merged_}}) / loss, 1,
                fp32_tolerance);
    EXPECT_EQ(continuation({model, adapter_}), continuation({merged_}));
    EXPECT_NE(continuation({model, adapter_}), continuation({model}));
  }
}

TEST_F(ExpertAdapter, OfTransformers4KeepsItsFunctionAndTrainsOnAsStacks) {
  const std::filesystem::path model = fixture("models/mixtral");
  const Tensors factors =
      write_adapter(single_expert_shapes(), {{"lora_dropout", 0.1}, {"use_rslora", true}});
  Tensors expected = read_tensors(model);
  for (auto& [name, values] : expected) {
    const std::string module = std::string(adapter_prefix) + module_of(name);
    if (!factors.contains(module + ".lora_A.weight")) continue;
    const std::vector<float>& a = factors.at(module + ".lora_A.weight");
    const std::vector<float>& b = factors.at(module + ".lora_B.weight");
    const size_t inputs = a.size() / 2;
    for (size_t i = 0; i < values.size(); ++i) {
      for (size_t j = 0; j < 2; ++j)
        values[i] += 6 / std::sqrt(2.0F) * b[i / inputs * 2 + j] * a[j * inputs + i % inputs];
    }
  }
  merge_with(model);
  EXPECT_TRUE(tensors_near(read_tensors(merged_), expected, fp32_tolerance));

  const Flags job = fixture_job("mixtral") | three_steps_ | Flags{{"adapter_name_or_path", adapter_}};
  EXPECT_TRUE(refuses([&] { train(job); }, {"lora_dropout is 0.1", "--lora_dropout 0"}));
  const Trained trained = train(job | spread(2, 2, 1, 2, 1) | Flags{{"lora_dropout", "0"}});
  EXPECT_NEAR(
      trained.steps.at(0).loss / first_loss(fixture_job("mixtral") | Flags{{"model_name_or_path", merged_}}),
      1, fp32_tolerance);
  EXPECT_EQ(trained.weights.at("base_model.model.model.layers.1.mlp.experts.base_layer.lora_B.weight").size(),
            16 * 4 * 4);
}

TEST_F(ExpertAdapter, IsRefusedIfItWouldBeMisread) {
  const auto is_refused = [&](const std::string& model, const std::filesystem::path& adapter,
                              std::initializer_list<std::string_view> parts, const Flags& more = {}) {
    return refuses(
        [&] {
          train(fixture_job(model) | Flags{{"adapter_name_or_path", adapter}} | more);
        },
        parts);
  };
  auto shapes = single_expert_shapes();
  write_adapter(shapes, {{"rank_pattern", Json::object({{"w1", 2}})}});
  EXPECT_TRUE(is_refused("mixtral", adapter_, {"rank_pattern"}));
  shapes["model.layers.0.block_sparse_moe.experts.0.w1.weight"] = {8, 16};
  write_adapter(shapes, {{"modules_to_save", Json::array({"w1"})}});
  EXPECT_TRUE(is_refused("mixtral", adapter_, {"modules_to_save", "experts.0.w1"}));
  shapes.erase("model.layers.1.block_sparse_moe.experts.2.w3.lora_B.weight");
  write_adapter(shapes, Json::object());
  EXPECT_TRUE(is_refused("mixtral", adapter_, {"gate and up of expert 2"}));

  const auto changed = [&](const char* name, const Json& changes) {
    return copy_model("gpt_oss/adapter", scratch_ / name, changes);
  };
  EXPECT_TRUE(is_refused("gpt_oss", changed("a", {{"target_parameters", Json::array({"down_proj"})}}),
                         {"target_parameters", "base_layer"}));
  EXPECT_TRUE(is_refused("gpt_oss", changed("b", {{"alpha_pattern", Json::object({{"router.weight", 4}})}}),
                         {"alpha_pattern", "router"}));
  const std::filesystem::path whole = fixture("models/gpt_oss/adapter");
  EXPECT_TRUE(
      is_refused("gpt_oss", whole, {"keeps its modules"},
                 {{"lora_target_modules", "q_proj"}, {"lora_target_parameters", "router.weight,down_proj"}}));
  EXPECT_TRUE(is_refused("gpt_oss", whole, {"lora_modules_to_save", "adapts"},
                         {{"lora_modules_to_save", "experts"}}));
}

}  // namespace
}  // namespace troupe::test
