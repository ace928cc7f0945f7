// The forms in which published files hold a model, and what an adapter may say about it.
#include <gmock/gmock.h>

#include "io/weights/tensor_names.hpp"
#include "model/families/classifier.hpp"
#include "model/families/families.hpp"
#include "model/weights/merge.hpp"
#include "tests/harness/raw_model.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

class StoredWeights : public testing::Test {
 protected:
  using Texts = std::vector<std::string>;

  ModelConfig config() const { return ModelConfig::read(model_ / "config.json"); }

  StartingWeights::Findings findings(const Json& changes = Json::object()) const {
    const ModelConfig changed = config().with(changes);
    const Parameters parameters = parameters_of(make_model(changed));
    return StartingWeights(changed, parameters, {model_}).check({});
  }

  // What training starts from, under the family's names.
  RawModel loaded(bool new_head = false) const {
    const Parameters parameters = parameters_of(make_model(config()));
    TensorFiles::create(scratch_ / "loaded", parameters.tensors());
    StartingWeights(config(), parameters, {.model = model_, .seed = 5, .new_head = new_head})
        .copy_to(TensorFiles(scratch_ / "loaded", TensorFiles::Access::write));
    return read_raw(scratch_ / "loaded");
  }

  static PeftAdapter adapter_for(const ModelConfig& model, const Texts& targets, const Texts& saved = {}) {
    Settings settings;
    settings.lora_r = 2;
    settings.lora_target_modules = targets;
    settings.lora_modules_to_save = saved;
    return new_adapter(settings, model);
  }

  // Saves it as it starts, so without effect.
  RawModel save_adapter(const ModelConfig& model, const PeftAdapter& peft) const {
    const Parameters parameters = parameters_of(make_model(model, peft.adapter));
    outline_of_adapter({}, model, peft, parameters, DType::f32).lay_out(adapter_);
    StartingWeights(model, parameters, {model_}).copy_to(TensorFiles(adapter_, TensorFiles::Access::write));
    return read_raw(adapter_);
  }

  RawModel merged() const {
    merge_adapter({.sources = {model_, adapter_}, .tokenizer = model_}, scratch_ / "merged");
    return read_raw(scratch_ / "merged");
  }

  static Json with_experts(const std::string& model_type) {
    return tiny_decoder(
        model_type, {{"num_local_experts", 3}, {"num_experts_per_tok", 2}, {"moe_intermediate_size", 32}});
  }

  Scratch scratch_;
  const std::filesystem::path model_ = scratch_ / "model";
  const std::filesystem::path adapter_ = scratch_ / "adapter";
};

TEST_F(StoredWeights, StackedExpertsAreReadAsSingleOnes) {
  struct Naming {
    const char *model_type, *block, *gate, *up, *down;
  };
  for (const Naming& naming : {Naming{"mixtral", "block_sparse_moe", "w1", "w3", "w2"},
                               Naming{"qwen3_moe", "mlp", "gate_proj", "up_proj", "down_proj"}}) {
    const RawModel single = create_raw_model(model_, with_experts(naming.model_type));
    RawModel stacked = single;
    for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
      const auto take = [&](const std::string& module) {
        return stacked.extract(fmt::format("{}{}.{}.weight", layer, naming.block, module)).mapped();
      };
      RawValues gate_up{"F32", {3, 64, 32}};
      RawValues down{"F32", {3, 32, 32}};
      for (int expert = 0; expert < 3; ++expert) {
        for (const char* part : {naming.gate, naming.up})
          gate_up.bytes += take(fmt::format("experts.{}.{}", expert, part)).bytes;
        down.bytes += take(fmt::format("experts.{}.{}", expert, naming.down)).bytes;
      }
      stacked[layer + "mlp.experts.gate_up_proj"] = gate_up;
      stacked[layer + "mlp.experts.down_proj"] = down;
      stacked.emplace(layer + "mlp.gate.weight", take("gate"));
    }
    write_raw(model_, stacked);
    EXPECT_EQ(findings().unused, Texts{});
    EXPECT_TRUE(loaded() == single) << naming.model_type;
    EXPECT_TRUE(refuses(
        [&] {
          findings({{"num_local_experts", 4}});
        },
        {"gate_up_proj", "[3, 64, 32]", "4 experts"}));

    RawValues& down = stacked.at("model.layers.1.mlp.experts.down_proj");
    down.bytes += down.bytes;
    down.shape[0] = 6;
    write_raw(model_, stacked);
    EXPECT_TRUE(refuses([&] { findings(); }, {"down_proj holds 6 experts", "has 3"}));
  }
}

TEST_F(StoredWeights, AFingerprintCoversExpertsButNoOtherTensorOfThreeDimensions) {
  RawModel model = create_raw_model(model_, with_experts("gpt_oss"));
  const std::string before = fingerprint_of(TensorFiles(model_));
  model["extra.weight"] = {"F32", {2, 2, 2}, seeded_bytes(32)};
  write_raw(model_, model);
  EXPECT_EQ(fingerprint_of(TensorFiles(model_)), before);
  model.at("model.layers.1.mlp.experts.down_proj").bytes.back() ^= 1;
  write_raw(model_, model);
  EXPECT_NE(fingerprint_of(TensorFiles(model_)), before);
}

TEST_F(StoredWeights, PackedExpertsMergeIntoPlainOnes) {
  Json json = with_experts("gpt_oss");
  json["quantization_config"] = {{"quant_method", "mxfp4"}};
  RawModel packed = create_raw_model(model_, json);
  const std::string name = "model.layers.0.mlp.experts.gate_up_proj";
  packed.erase(name);
  packed[name + "_blocks"] = {"U8", {3, 64, 1, 16}, seeded_bytes(3 * 64 * 16)};
  packed[name + "_scales"] = {"U8", {3, 64, 1}, std::string(3 * 64, 120)};
  write_raw(model_, packed);
  EXPECT_EQ(findings().unused, Texts{});
  save_adapter(config(), adapter_for(config(), {"all-linear"}));
  const RawModel plain = merged();
  EXPECT_TRUE(plain == loaded());
  EXPECT_EQ(plain.at(name).shape, (std::vector<int64_t>{3, 32, 64}));
  EXPECT_FALSE(read_json_object(scratch_ / "merged/config.json").contains("quantization_config"));
  EXPECT_EQ(fingerprint_of(TensorFiles(scratch_ / "merged")), fingerprint_of(TensorFiles(model_)));
}

TEST_F(StoredWeights, OnlyWhatLiesBesideTheLanguageModelIsKeptUnchanged) {
  RawModel model = create_raw_model(model_, tiny_decoder("gemma4", Json::parse(R"({
      "num_hidden_layers": 3, "layer_types": ["sliding_attention", "full_attention", "full_attention"],
      "global_head_dim": 8, "num_kv_shared_layers": 1, "hidden_size_per_layer_input": 4,
      "vocab_size_per_layer_input": 37})")));
  model["lm_head.weight"] = model.at("model.language_model.embed_tokens.weight");
  const std::string stray = "model.language_model.layers.2.mlp.k_proj.weight";
  const Texts beside{"model.audio_tower.input_max", "model.language_model.layers.2.self_attn.k_proj.weight"};
  for (const std::string& name : {stray, beside[0], beside[1]}) model[name] = {"BF16", {}, "ab"};
  write_raw(model_, model);
  EXPECT_EQ(findings().unused, Texts{stray});
  EXPECT_THAT(read_companions({model_}, model_).unchanged->tensors(),
              testing::ElementsAre(testing::Field(&RawTensor::name, beside[0]),
                                   testing::Field(&RawTensor::name, beside[1])));
}

TEST_F(StoredWeights, ALanguageModelOutOfAWrapperIsReadUnderTheWrappersNames) {
  const RawModel plain = create_raw_model(model_, tiny_decoder("qwen3_5_text", Json::parse(R"({
      "full_attention_interval": 2, "linear_num_key_heads": 2, "linear_num_value_heads": 2,
      "linear_key_head_dim": 4, "linear_value_head_dim": 4})")));
  RawModel stored{{"mtp.fc.weight", {"F32", {1}, "abcd"}}};
  for (const auto& [name, values] : plain)
    stored[name.starts_with("model.") ? "model.language_" + name : name] = values;
  write_raw(model_, stored);
  EXPECT_EQ(findings().unused, Texts{});
  EXPECT_TRUE(loaded() == plain);
  EXPECT_EQ(read_companions({model_}, model_).unchanged->bytes(), 4);
}

TEST_F(StoredWeights, AWrappersAdapterNamesItsModulesFullyAndMayHoldIdleTowerFactors) {
  create_raw_model(model_, tiny_decoder("gemma3", {{"num_hidden_layers", 1}}));
  const PeftAdapter peft = adapter_for(config(), {"q_proj"}, {"norm"});
  EXPECT_EQ(peft.config.texts("target_modules"), Texts{"model.language_model.layers.0.self_attn.q_proj"});
  EXPECT_EQ(peft.config.texts("modules_to_save"), Texts{"model.language_model.norm"});

  RawModel older;
  for (const auto& [name, values] : save_adapter(config(), peft)) older[older_name(name)] = values;
  const std::string tower = "base_model.model.vision_tower.layers.0.q_proj";
  older[tower + ".lora_A.weight"] = {"F32", {2, 1}, "abcdefgh"};
  older[tower + ".lora_B.weight"] = {"F32", {1, 2}, std::string(8, '\0')};
  write_raw(adapter_, older);
  write_json(adapter_ / adapter_config_name,
             peft.config
                 .with({{"target_modules", Texts{"q_proj"}},
                        {"modules_to_save", Texts{"language_model.model.norm"}}})
                 .json());
  EXPECT_EQ(read_adapter(adapter_, config()).config.json(), peft.config.json());
  EXPECT_TRUE(merged() == read_raw(model_));

  older[tower + ".lora_B.weight"].bytes[6] = 1;
  write_raw(adapter_, older);
  EXPECT_TRUE(
      refuses([&] { read_adapter(adapter_, config()); }, {"vision_tower.layers.0.q_proj.lora_B", "PEFT"}));
}

TEST_F(StoredWeights, AnAdapterWithAScoreHeadMakesAClassifierOfALanguageModel) {
  create_raw_model(model_, tiny_decoder("llama"));
  scratch_.write("model/generation_config.json", "{}");
  const ModelConfig classifier = with_labels(config(), {"a", "b", "c"})
                                     .with({{"architectures", Texts{"LlamaForSequenceClassification"}},
                                            {"problem_type", "multi_label_classification"},
                                            {"pad_token_id", 4}});
  const StartingWeights::Findings found = findings(classifier.json());
  EXPECT_EQ(found.fresh, Texts{"score.weight"});
  EXPECT_EQ(found.unused, Texts{});
  const PeftAdapter peft = adapter_for(classifier, {"all-linear"});
  EXPECT_EQ(peft.config.text("task_type"), "SEQ_CLS");
  EXPECT_EQ(peft.config.texts("modules_to_save"), Texts{"score"});

  const RawModel adapter = save_adapter(classifier, peft);
  const RawModel whole = merged();
  EXPECT_TRUE(whole.at("score.weight") == adapter.at("base_model.model.score.weight"));
  EXPECT_FALSE(whole.contains("lm_head.weight"));
  EXPECT_FALSE(exists(scratch_ / "merged/generation_config.json"));
  const Json saved = read_json_object(scratch_ / "merged/config.json");
  for (const char* key : {"architectures", "id2label", "problem_type", "pad_token_id"})
    EXPECT_EQ(saved.at(key), classifier.json().at(key)) << key;
}

TEST_F(StoredWeights, RobertasHeadIsOneModuleToPeftAndOnlyItsLastLayerStartsAfresh) {
  RawModel model = create_raw_model(model_, Json::parse(R"({
      "model_type": "roberta", "vocab_size": 37, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1,
      "num_attention_heads": 2, "max_position_embeddings": 20, "type_vocab_size": 1})"));
  for (const char* name : {"lm_head.dense.bias", "roberta.pooler.dense.bias"})
    model[name] = {"F32", {1}, "abcd"};
  write_raw(model_, model);
  EXPECT_EQ(findings().unused, Texts{});
  const RawModel renewed = loaded(true);
  EXPECT_TRUE(renewed.at("classifier.dense.weight") == model.at("classifier.dense.weight"));
  EXPECT_FALSE(renewed.at("classifier.out_proj.weight") == model.at("classifier.out_proj.weight"));

  const PeftAdapter peft = adapter_for(config(), {"dense"});
  EXPECT_EQ(peft.config.texts("modules_to_save"), Texts{"classifier"});
  save_adapter(config(), peft);
  EXPECT_THAT(read_adapter(adapter_, config()).adapter.saved,
              testing::ElementsAre("classifier.dense", "classifier.out_proj"));
}

}  // namespace
}  // namespace troupe::test
