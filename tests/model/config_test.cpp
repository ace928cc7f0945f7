#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "model/families/families.hpp"
#include "model/families/rope_config.hpp"
#include "model/weights/model_folder.hpp"
#include "model/weights/peft.hpp"
#include "model/weights/starting_weights.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

// A null in `changes` removes the key.
ModelConfig config_of(const std::string& model, const char* changes = "{}") {
  Json json = read_json_object(fixture("models") / model / "config.json");
  json.merge_patch(Json::parse(changes));
  return {json, "config.json"};
}

StartingWeights::Findings check_weights(const std::string& model, const char* changes) {
  const ModelConfig config = config_of(model, changes);
  const Parameters parameters = parameters_of(make_model(config));
  return StartingWeights(config, parameters, {fixture("models") / model}).check({});
}

testing::AssertionResult refuses_config(const std::string& model, const char* changes,
                                        std::initializer_list<std::string_view> parts) {
  return refuses([&] { check_weights(model, changes); }, parts);
}

TEST(ModelConfig, WhatIsNotSupportedIsRefusedByName) {
  EXPECT_TRUE(refuses_config("llama", R"({"model_type": "mamba"})",
                             {"config.json", "mamba", "qwen2, qwen3, qwen3_moe"}));
  EXPECT_TRUE(refuses_config("llama", R"({"architectures": ["LlamaForQuestionAnswering"]})",
                             {"LlamaForQuestionAnswering"}));
  EXPECT_TRUE(refuses_config("llama", R"({"is_causal": "no"})", {"is_causal"}));
  EXPECT_TRUE(
      refuses_config("llama", R"({"transformers_weights": "other.safetensors"})", {"transformers_weights"}));
  EXPECT_TRUE(refuses_config("llama", R"({"hidden_act": "gelu"})", {"hidden_act", "gelu"}));
  EXPECT_TRUE(refuses_config("llama", R"({"attention_dropout": 1})", {"attention_dropout"}));
  EXPECT_TRUE(refuses_config("llama", R"({"quantization_config": {"bits": 4}})", {"quantization_config"}));
  EXPECT_TRUE(
      refuses_config("llama", R"({"rope_parameters": {"rope_type": "dynamic"}})", {"rope_type", "dynamic"}));
  EXPECT_TRUE(refuses_config("llama", R"({"partial_rotary_factor": 0.5})", {"partial_rotary_factor"}));
  EXPECT_TRUE(refuses_config("qwen2", R"({"layer_types": ["full_attention", "sliding_attention"]})",
                             {"layer_types"}));
  EXPECT_TRUE(refuses_config("mistral", R"({"is_causal": false})", {"is_causal", "window"}));
  EXPECT_TRUE(refuses_config("gpt2", R"({"scale_attn_by_inverse_layer_idx": true})", {"scale_attn_by"}));
  EXPECT_TRUE(refuses_config("gpt2", R"({"activation_function": "mish"})", {"activation_function", "mish"}));
  EXPECT_TRUE(refuses_config("bert", R"({"position_embedding_type": "relative_key"})", {"relative_key"}));
  EXPECT_TRUE(refuses_config("bert", R"({"problem_type": "ranking"})", {"problem_type", "ranking"}));
  EXPECT_TRUE(
      refuses_config("bert", R"({"architectures": ["BertForTokenClassification"]})", {"BertForToken"}));
}

TEST(ModelConfig, ALaterFamilysOptionIsHeededOrRefused) {
  const std::vector<std::array<const char*, 3>> cases{
      {"gemma3", R"({"use_bidirectional_attention": true})", "use_bidirectional_attention"},
      {"gemma3", R"({"rope_parameters": {"rope_type": "linear"}})", "by kind of layer"},
      {"gemma3", R"({"layer_types": ["chunked_attention", "full_attention"]})", "layer_types"},
      {"gemma2", R"({"sliding_window": 0})", "sliding_window"},
      {"gemma4", R"({"use_bidirectional_attention": "all"})", "use_bidirectional_attention"},
      {"gemma4", R"({"num_kv_shared_layers": 3})", "num_kv_shared_layers"},
      {"gemma4", R"({"per_layer_config": {"1": {"sliding_window": 2}}})", "differ by layer"},
      {"gemma4", R"({"vocab_size_per_layer_input": 60})", "vocab_size_per_layer_input"},
      {"phi3", R"({"rope_parameters": {"long_factor": [2]}})", "long_factor"},
      {"phi3", R"({"rope_parameters": {"partial_rotary_factor": 0.4}})", "partial_rotary_factor"},
      {"smollm3", R"({"no_rope_layers": [1]})", "no_rope_layers"},
      {"mixtral", R"({"router_jitter_noise": 0.1})", "router_jitter_noise"},
      {"mixtral", R"({"num_experts_per_tok": 5})", "only 4 experts"},
      {"mixtral", R"({"num_local_experts": 513})", "limit is 512"},
      {"gpt_oss", R"({"swiglu_limit": 5})", "swiglu_limit"},
      {"qwen3_5", R"({"linear_num_key_heads": 3})", "linear_num_key_heads"},
      {"qwen3_5", R"({"attn_output_gate": false})", "attn_output_gate"}};
  for (const auto& [model, changes, named] : cases)
    EXPECT_TRUE(refuses_config(model, changes, {named})) << changes;
}

// As published configs have them. The weights' shapes would show a wrong reading.
TEST(ModelConfig, OlderSpellingsMeanTheSame) {
  EXPECT_TRUE(check_weights("gemma4", R"({"per_layer_config": null, "global_head_dim": 16})").unused.empty());
  const ModelConfig older =
      config_of("gemma3", R"({"rope_parameters": null, "rope_theta": 50, "rope_local_base_freq": 20,
                                                    "rope_scaling": {"rope_type": "linear", "factor": 2}})");
  const ModelConfig newer = language_config(config_of("gemma3"));
  EXPECT_EQ(read_rope_of_kind(older, 8, "full_attention", "rope_theta", true).values,
            read_rope_of_kind(newer, 8, "full_attention", "rope_theta", true).values);
  EXPECT_EQ(read_rope_of_kind(older, 8, "sliding_attention", "rope_local_base_freq", false).values,
            read_rope_of_kind(newer, 8, "sliding_attention", "rope_local_base_freq", false).values);
}

// The sizes are those that transformers counts, from configs that leave out their defaults.
TEST(ModelConfig, AWrappersDefaultsGiveThePublishedSize) {
  const Json gemma{
      {"model_type", "gemma3"},
      {"text_config", {{"hidden_size", 2560}, {"intermediate_size", 10240}, {"num_hidden_layers", 34}}}};
  const ModelConfig config(gemma, "config.json");
  EXPECT_EQ(parameters_of(make_model(config)).count(), 3'880'263'168);
  EXPECT_EQ(context_in(config), 131072);
  EXPECT_EQ(vocabulary_size_of(with_vocabulary_size(config, 300)), 300);
}

TEST(ModelConfig, AModelThatIsCutShortStillFitsItsWeights) {
  for (const int64_t layers : {1, 3}) {
    const ModelConfig config = cut_to_layers(config_of("gemma4"), layers);
    const Parameters parameters = parameters_of(make_model(config));
    EXPECT_FALSE(StartingWeights(config, parameters, {fixture("models/gemma4")}).check({}).unused.empty());
  }
}

TEST(ModelConfig, ABadValueIsNamed) {
  EXPECT_TRUE(refuses_config("llama", R"({"hidden_size": null})", {"hidden_size is missing"}));
  EXPECT_TRUE(refuses_config("llama", R"({"vocab_size": "61"})", {"vocab_size", "whole number"}));
  EXPECT_TRUE(refuses_config("llama", R"({"num_hidden_layers": 0})", {"num_hidden_layers is 0"}));
  EXPECT_TRUE(refuses_config("llama", R"({"num_hidden_layers": 1025})", {"is 1025", "limit is 1024"}));
  EXPECT_TRUE(refuses_config("gpt2", R"({"n_layer": 1000000})", {"n_layer", "limit is 1024"}));
  EXPECT_TRUE(refuses_config("llama", R"({"num_key_value_heads": 4})", {"num_key_value_heads", "divide"}));
  EXPECT_TRUE(refuses_config("llama", R"({"pad_token_id": 61})", {"pad_token_id", "61"}));
}

TEST(ModelConfig, MustAgreeWithTheWeights) {
  EXPECT_TRUE(refuses_config("llama", R"({"intermediate_size": 40})", {"down_proj", "[24, 44]", "[24, 40]"}));
  EXPECT_TRUE(refuses_config("llama", R"({"tie_word_embeddings": false})", {"lm_head.weight"}));
  EXPECT_TRUE(refuses_config("qwen2", R"({"tie_word_embeddings": true})",
                             {"lm_head.weight differs", "tie_word_embeddings"}));
  EXPECT_TRUE(refuses_config("distilbert", R"({"id2label": null, "num_labels": 5})",
                             {"classifier", "ignore_mismatched_sizes"}));
  EXPECT_EQ(check_weights("llama", R"({"num_hidden_layers": 1})").unused.size(), 9);
}

TEST(ModelConfig, TensorRanksCannotOutnumberKeyValueHeads) {
  EXPECT_TRUE(refuses(
      [] {
        parameters_of(make_model(config_of("llama")), {0, 4});
      },
      {"tensor_parallel_size 4", "3 key/value heads"}));
}

TEST(ModelConfig, AnExportMeansTheSameInEitherSpellingAlone) {
  for (const char* model : {"llama", "llama_bias", "qwen2", "qwen3"}) {
    const Scratch scratch;
    const ModelConfig source = config_of(model);
    outline_of_model({}, source, parameters_of(make_model(source)), DType::bf16).lay_out(scratch.path());
    const Json exported = read_json_object(scratch / "config.json");
    EXPECT_EQ(exported["dtype"], "bfloat16");
    EXPECT_EQ(exported["torch_dtype"], "bfloat16");
    for (const char* other_spelling :
         {R"({"rope_parameters": null})", R"({"rope_theta": null, "rope_scaling": null})"}) {
      Json json = exported;
      json.merge_patch(Json::parse(other_spelling));
      const RopeFrequencies frequencies = read_rope_frequencies({json, "export"}, 16);
      EXPECT_EQ(frequencies.values, read_rope_frequencies(source, 16).values) << model << other_spelling;
      EXPECT_EQ(frequencies.scale, read_rope_frequencies(source, 16).scale);
    }
  }
}

TEST(ModelConfig, ANewAdapterTellsPeftWhichWayTheWeightsLie) {
  const auto fan_in_fan_out = [](const std::string& model) {
    Settings settings;
    settings.lora_r = 2;
    const PeftAdapter adapter = new_adapter(settings, config_of(model));
    return adapter.config.json().at("fan_in_fan_out").get<bool>();
  };
  EXPECT_TRUE(fan_in_fan_out("gpt2"));
  EXPECT_FALSE(fan_in_fan_out("llama"));
  EXPECT_FALSE(fan_in_fan_out("bert"));
}

}  // namespace
}  // namespace troupe::test
