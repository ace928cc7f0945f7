// Which experts and routers the LoRA settings name. The expected modules, ranks and names are PEFT's.
#include <gmock/gmock.h>

#include "model/families/families.hpp"
#include "model/weights/peft.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

class ExpertTargets : public testing::Test {
 protected:
  using Texts = std::vector<std::string>;
  using Shapes = std::map<std::string, std::vector<int64_t>>;

  static ModelConfig config_of(const std::string& model) {
    return ModelConfig::read(fixture("models") / model / "config.json");
  }

  static PeftAdapter adapter_for(const std::string& model, const Texts& modules, const Texts& parameters = {},
                                 const Texts& saved = {}) {
    Settings settings;
    settings.lora_r = 3;
    settings.lora_alpha = 5;
    settings.use_rslora = true;
    settings.lora_target_modules = modules;
    settings.lora_target_parameters = parameters;
    settings.lora_modules_to_save = saved;
    return new_adapter(settings, config_of(model));
  }

  static Shapes shapes_of(const std::string& model, const PeftAdapter& peft) {
    Shapes shapes;
    for (const TensorInfo& tensor : parameters_of(make_model(config_of(model), peft.adapter)).tensors())
      shapes[std::string(plain_name(tensor.name))] = tensor.shape;
    return shapes;
  }

  static testing::AssertionResult is_refused(const std::string& model, const Texts& modules,
                                             const Texts& parameters,
                                             std::initializer_list<std::string_view> parts) {
    return refuses([&] { adapter_for(model, modules, parameters); }, parts);
  }
};

TEST_F(ExpertTargets, GiveTheAdapterThatPeftMade) {
  const PeftAdapter saved = read_adapter(fixture("models/qwen3_moe/adapter"), config_of("qwen3_moe"));
  for (const Texts& targets :
       {Texts{"all-linear"}, Texts{".*(_proj|gate)"},
        Texts{"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "gate"}}) {
    PeftAdapter peft = adapter_for("qwen3_moe", targets);
    peft.adapter.dropout = 0;
    EXPECT_EQ(encode_adapter(peft.adapter), encode_adapter(saved.adapter)) << targets[0];
    for (const char* key : {"target_modules", "target_parameters", "rank_pattern", "alpha_pattern"})
      EXPECT_EQ(peft.config.json().at(key), saved.config.json().at(key)) << key;
  }
  EXPECT_EQ(encode_adapter(decode_adapter(encode_adapter(saved.adapter))), encode_adapter(saved.adapter));
}

TEST_F(ExpertTargets, HavePeftsNamesAndOnlyTwoModulesDoubleTheRank) {
  const std::string experts = "model.layers.1.mlp.experts.";
  const Shapes both = shapes_of("mixtral", adapter_for("mixtral", {"w1", "w2", "w3"}, {}, {"gate"}));
  EXPECT_EQ(both.size(), 2 * 5);
  EXPECT_THAT(both.at(experts + "base_layer.lora_A.weight"), testing::ElementsAre(4 * 6, 16));
  EXPECT_THAT(both.at(experts + "lora_B.weight"), testing::ElementsAre(16, 3 * 4));
  EXPECT_TRUE(both.contains("model.layers.1.mlp.gate.weight"));
  EXPECT_EQ(shapes_of("mixtral", adapter_for("mixtral", {}, {"1.mlp.experts.gate_up_proj"})),
            (Shapes{{experts + "lora_A.weight", {4 * 3, 16}}, {experts + "lora_B.weight", {16, 3 * 4}}}));
}

TEST_F(ExpertTargets, AreNoModulesWhereTransformersAlwaysStackedThem) {
  for (const char* model : {"gpt_oss", "qwen3_5_moe", "gemma4_moe"}) {
    const PeftAdapter peft = adapter_for(model, {"all-linear"});
    EXPECT_TRUE(peft.adapter.stacks.empty() && !peft.config.has("target_parameters")) << model;
    EXPECT_EQ(adapter_for(model, {}, {"experts.gate_up_proj", "experts.down_proj"}).adapter.stacks.size(), 4);
  }
  const Adapter shared = adapter_for("qwen3_5_moe", {"gate_proj", "up_proj", "down_proj"}).adapter;
  EXPECT_TRUE(shared.stacks.empty());
  EXPECT_THAT(shared.adapted, testing::Each(testing::HasSubstr("shared_expert")));
  EXPECT_TRUE(adapter_for("qwen3_moe", {"mlp.up_proj"}).adapter.stacks.empty());
}

TEST_F(ExpertTargets, AreRefusedIfPeftWouldFailOrIgnoreThem) {
  EXPECT_TRUE(is_refused("qwen3_moe", {"q_proj", "up_proj"}, {}, {"half of", "add gate_proj"}));
  EXPECT_TRUE(
      is_refused("qwen3_moe", {"q_proj", "experts.0.down_proj"}, {}, {"experts.0.down_proj", "no linear"}));
  EXPECT_TRUE(is_refused("mixtral", {"q_proj", "up_proj"}, {}, {"up_proj", "w1, w2, w3"}));
  EXPECT_TRUE(is_refused("gpt_oss", {"q_proj", "down_proj"}, {},
                         {"lora_target_parameters", "mlp.experts.down_proj"}));
  EXPECT_TRUE(is_refused("gpt_oss", {"router"}, {}, {"lora_target_parameters", "mlp.router.weight"}));
  EXPECT_TRUE(is_refused("qwen3_5_moe", {"gate"}, {}, {"lora_target_parameters", "mlp.gate.weight"}));
  EXPECT_TRUE(is_refused("gemma4_moe", {}, {"mlp.experts.down_proj"}, {"takes only experts.down_proj"}));
  EXPECT_TRUE(is_refused("llama", {}, {"q_proj.weight"}, {"q_proj.weight", "no experts"}));
  EXPECT_TRUE(refuses([] { adapter_for("mixtral", {"w2"}).check_dropout(); }, {"0.05", "--lora_dropout 0"}));
  EXPECT_TRUE(refuses([] { adapter_for("mixtral", {"gate"}).check_dropout(); }, {"mlp.gate.weight"}));
}

TEST_F(ExpertTargets, CannotBeSavedInPartOrWhileAdapted) {
  for (const char* name : {"experts", "gate_proj"}) {
    EXPECT_TRUE(refuses([&] { adapter_for("qwen3_moe", {"q_proj"}, {}, {name}); },
                        {"lora_modules_to_save", "experts.0"}));
  }
  EXPECT_TRUE(refuses([] { adapter_for("gpt_oss", {"q_proj"}, {}, {"gate_up_proj"}); }, {"no such module"}));
  EXPECT_TRUE(
      refuses([] { adapter_for("gpt_oss", {}, {"down_proj"}, {"experts"}); }, {"in full", "leave one out"}));
}

}  // namespace
}  // namespace troupe::test
