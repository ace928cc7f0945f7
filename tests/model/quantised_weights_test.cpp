// From a model's files to the bytes of packed units, and the folders that are refused on the way.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "core/cpu/cpu_device.hpp"
#include "model/weights/packed_rows.hpp"
#include "model/weights/weight_transfer.hpp"
#include "tests/harness/quantised_model.hpp"
#include "tests/harness/tensors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

constexpr std::array loadable_schemes{"nf4", "nested nf4", "fp4", "nested fp4", "int8"};

// Its second row is zero.
struct RandomMatrix {
  RandomMatrix(int64_t outputs, int64_t inputs, bool is_transposed) : values(outputs * inputs) {
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = i / inputs == 1 ? 0 : static_cast<float>(RandomKey(inputs)[i].uniform() - 0.5);
    plain = {"matrix", outputs, inputs, is_transposed, [=, this](const Box& box, float* to) {
               for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
                 for (int64_t col = box.cols.begin; col < box.cols.end; ++col)
                   *to++ = values[is_transposed ? col * inputs + row : row * inputs + col];
               }
             }};
  }

  // Whether these rows and columns, packed by themselves, are those of the whole matrix.
  bool packs_like_the_whole(const Box& box, QuantisationScheme scheme, int threads) const {
    const std::vector<float> expected = PlainlyQuantised(values, plain.inputs, scheme).decoded;
    Parameter parameter{{{{"matrix", DType::f32, {plain.outputs, plain.inputs}}, box}}};
    parameter.pack(scheme.codes, scheme.nested);
    Quantiser quantiser(scheme, threads);
    const CodedWeights& coded = quantiser.quantise(plain, box.rows.scaled(plain.inputs));
    std::vector<uint8_t> bytes(parameter.cols);
    std::vector<float> decoded(box.cols.size());
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
      const Range weights = box.cols.shifted(row * plain.inputs);
      pack_row(coded, weights.begin, parameter.packing, bytes.data());
      coded.decode(weights, decoded.data());
      for (int64_t col = 0; col < weights.size(); ++col) {
        const float wanted = expected[weights.begin + col];
        if (kernel::weight_at(parameter.packing, bytes.data(), col) != wanted || decoded[col] != wanted)
          return false;
      }
    }
    return true;
  }

  std::vector<float> values;
  PlainMatrix plain;
};

TEST(Quantiser, GivesAnyBoxTheWeightsOfTheWholeMatrix) {
  EXPECT_TRUE(rc::check([] {
    const auto some_of = [](int64_t total) {
      const int64_t begin = *rc::gen::inRange<int64_t>(0, total);
      return Range{begin, *rc::gen::inRange<int64_t>(begin, total) + 1};
    };
    const int64_t outputs = *rc::gen::element<int64_t>(1, 3, 40, 150);
    const int64_t inputs = *rc::gen::element<int64_t>(1, 7, 44, 64, 176, 257);
    const RandomMatrix matrix(outputs, inputs, *rc::gen::arbitrary<bool>());
    const Box box{some_of(outputs), *rc::gen::arbitrary<bool>() ? some_of(inputs) : Range{0, inputs}};
    const QuantisationScheme scheme = scheme_named(loadable_schemes.at(*rc::gen::inRange(0, 5)));
    RC_ASSERT(matrix.packs_like_the_whole(box, scheme, *rc::gen::element(1, 3)));
  }));
}

TEST(Quantiser, JoinsItsWindowsWithinARow) {
  const RandomMatrix matrix(61, 17'400, true);
  for (const char* scheme : {"nested nf4", "int8"})
    EXPECT_TRUE(matrix.packs_like_the_whole({{0, 61}, {8, 17'400}}, scheme_named(scheme), 2)) << scheme;
}

class PackedUnits : public testing::Test {
 protected:
  static ModelConfig config_in(const std::filesystem::path& model, const QuantisationFlags& flags = {}) {
    return with_base_quantisation(ModelConfig::read(model / "config.json"), {model}, flags);
  }

  static Parameters frozen_parameters(const ModelConfig& config, Axis split = {}) {
    return record(make_model(config),
                  {.purpose = Purpose::evaluation, .tensor = split, .rule = UpdateRule::frozen})
        .parameters;
  }

  static std::set<std::string> packed_tensors(const ModelConfig& config) {
    std::set<std::string> names;
    for (const Parameter& parameter : frozen_parameters(config).all) {
      for (const Piece& piece : parameter.pieces) {
        if (parameter.packing.present()) names.insert(piece.tensor.name);
      }
    }
    return names;
  }

  // Loads each packed unit in shards that end within rows. Returns how many weights it has compared.
  int64_t compare(const std::filesystem::path& model, const ModelConfig& config, Axis split,
                  const Tensors& expected) {
    const Parameters parameters = frozen_parameters(config, split);
    StartingWeights weights(config, parameters, {model});
    EXPECT_TRUE(weights.check({}).unused.empty());
    int64_t compared = 0;
    WeightTransfer transfer(parameters, device_, *stream_);
    for (const Parameter& parameter : parameters.all) {
      if (!parameter.packing.present()) continue;
      std::vector<uint8_t> bytes(parameters.units[parameter.unit].size);
      const UnitSlice whole{
          parameter.unit, {0, std::ssize(bytes)}, View::vector(bytes.data(), DType::u8, std::ssize(bytes))};
      for (const int shard : {2, 0, 1})
        transfer.load(weights, whole.part(Partition{std::ssize(bytes), 3}[shard]));
      const uint8_t* row = bytes.data() + parameter.offset;
      for (const auto& [tensor, box] : parameter.pieces) {
        std::vector<float> read(box.size());
        weights.read(tensor.name, box, View::vector(read.data(), DType::f32, box.size()));
        for (int64_t i = 0; i < box.size(); ++i, ++compared) {
          const int64_t down = i / box.cols.size();
          const int64_t along = i % box.cols.size();
          const float wanted = expected.at(
              tensor.name)[(box.rows.begin + down) * tensor.shape.back() + box.cols.begin + along];
          const auto [output, input] =
              parameter.is_transposed() ? std::pair{along, down} : std::pair{down, along};
          if (kernel::weight_at(parameter.packing, row + output * parameter.cols, input) == wanted &&
              read[i] == wanted)
            continue;
          ADD_FAILURE() << tensor.name << " differs at " << i;
          return 0;
        }
        row += box.size() / parameter.packing.cols * parameter.cols;
      }
    }
    return compared;
  }

  Scratch scratch_;
  CpuDevice device_;
  std::unique_ptr<Stream> stream_ = device_.make_stream("loading");
};

TEST_F(PackedUnits, HoldTheSameWeightsFromFlagsAndFromFoldersInAnyShard) {
  size_t turn = 0;
  for (const char* family : {"qwen2", "gpt2", "phi3", "mixtral", "gemma4_moe", "gpt_oss"}) {
    const std::filesystem::path model = fixture("models") / family;
    for (const Axis split : {Axis{}, Axis{0, 2}, Axis{1, 2}}) {
      const QuantisationScheme scheme = scheme_named(loadable_schemes.at(turn++ % 5));
      SCOPED_TRACE(family + (" in " + scheme.name()));
      const QuantisedCopies copies(model, scratch_.path(), scheme);
      const Tensors expected = read_tensors(copies.decoded);
      EXPECT_GT(compare(model, config_in(model, QuantisationFlags::choosing(scheme)), split, expected), 0);
      EXPECT_GT(compare(copies.stored, config_in(copies.stored), split, expected), 0);
    }
  }
}

TEST_F(PackedUnits, KeepFrozenMxfp4AsItIsStored) {
  Json json = tiny_decoder("gpt_oss", {{"num_local_experts", 3}, {"num_experts_per_tok", 2}});
  json["quantization_config"] = {{"quant_method", "mxfp4"}};
  RawModel model = create_raw_model(scratch_.path(), json);
  const std::string name = "model.layers.1.mlp.experts.down_proj";
  model.erase(name);
  model[name + "_blocks"] = {"U8", {3, 32, 1, 16}, seeded_bytes(1536)};
  std::string scales = seeded_bytes(96);
  for (char& scale : scales) scale = static_cast<char>(scale & 127);
  model[name + "_scales"] = {"U8", {3, 32, 1}, scales};
  const std::string other = "model.layers.1.mlp.experts.gate_up_proj";
  model.erase(other);
  model[other + "_blocks"] = {"U8", {3, 64, 1, 16}, seeded_bytes(3072, 2)};
  model[other + "_scales"] = {"U8", {3, 64, 1}, scales + scales};
  write_raw(scratch_.path(), model);

  const TensorFiles files(scratch_.path());
  Tensors expected;
  for (const std::string& tensor : {name, other}) {
    const DecodedTensors decoded(files);
    const Box box = decoded.info(tensor).whole();
    expected[tensor].resize(box.size());
    decoded.read(tensor, box, View::vector(expected[tensor].data(), DType::f32, box.size()));
  }
  const ModelConfig config = config_in(scratch_.path());
  EXPECT_EQ(compare(scratch_.path(), config, {}, expected), 3 * 96 * 32);
  EXPECT_EQ(compare(scratch_.path(), config, {1, 2}, expected), 3 * 48 * 32);
  EXPECT_TRUE(
      refuses([&] { config_in(scratch_.path(), {.load_in_4bit = true}); }, {"mxfp4", "load_in_4bit"}));
}

TEST_F(PackedUnits, LeaveOutRoutersHeadsAndSkippedModules) {
  const QuantisationScheme nf4 = scheme_named("nf4");
  const auto of = [&](const std::string& family) {
    return with_scheme(ModelConfig::read(fixture("models") / family / "config.json"), nf4);
  };
  for (const char* family : {"mixtral", "bert", "llama_score"}) {
    const std::set<std::string> names = packed_tensors(of(family));
    EXPECT_FALSE(names.empty());
    for (const std::string& name : names) {
      EXPECT_TRUE(mentions(name, {".layer"}));
      EXPECT_FALSE(name.ends_with(".gate.weight") || name.ends_with("orm.weight")) << name;
    }
  }

  Json json = of("qwen2").json();
  json["quantization_config"]["llm_int8_skip_modules"] = {"k_proj", "model.layers.0", R"(.*\.mlp)"};
  const std::string block = "model.layers.1.self_attn.";
  EXPECT_EQ(packed_tensors({json, "config.json"}),
            (std::set{block + "q_proj.weight", block + "v_proj.weight", block + "o_proj.weight"}));

  const QuantisedCopies copies(fixture("models/qwen2"), scratch_.path(), nf4, "1.self_attn.k_proj");
  std::set<std::string> rest = packed_tensors(of("qwen2"));
  EXPECT_EQ(rest.erase(block + "k_proj.weight"), 1);
  EXPECT_EQ(packed_tensors(config_in(copies.stored)), rest);
}

TEST_F(PackedUnits, AreNotMadeOfWhatTroupeCannotRead) {
  const QuantisedCopies copies(fixture("models/qwen2"), scratch_.path(), scheme_named("nested nf4"));
  const auto with_flags = [&](const QuantisationFlags& flags) {
    return [=] { config_in(copies.stored, flags); };
  };
  EXPECT_NO_THROW(with_flags({.load_in_4bit = true})());
  EXPECT_TRUE(refuses(with_flags({.load_in_8bit = true}), {"stored in nested nf4", "load_in_8bit"}));
  EXPECT_TRUE(refuses(with_flags({.load_in_4bit = true, .bnb_4bit_quant_type = "fp4"}), {"for nested fp4"}));

  const ModelConfig config = ModelConfig::read(copies.stored / "config.json");
  for (const char* method : {"gptq", "awq", "fp8", "mxfp4"}) {
    EXPECT_TRUE(refuses(
        [&] {
          make_model(config.with({{"quantization_config", {{"quant_method", method}}}}));
        },
        {"quant_method", method}));
  }
  EXPECT_TRUE(
      refuses([&] { with_base_quantisation(with_scheme(config, scheme_named("fp4")), {copies.stored}, {}); },
              {"is stored in nested nf4", "says fp4"}));

  const RawModel sound = read_raw(copies.stored);
  const auto with_part = [&](const std::string& ending, const RawValues& values) {
    RawModel changed = sound;
    changed["model.layers.0.mlp.up_proj.weight" + ending] = values;
    write_raw(copies.stored, changed);
    return with_flags({});
  };
  const auto with_state = [&](const std::string& text) {
    return with_part(".quant_state.bitsandbytes__nf4", raw_of("U8", text));
  };
  EXPECT_TRUE(refuses(with_state(R"({"blocksize": 128})"), {"up_proj", "blocksize 128", "64"}));
  EXPECT_TRUE(refuses(with_state(R"({"blocksize": 64, "shape": [44, 33]})"), {"704 bytes", "[44,33]"}));
  EXPECT_TRUE(refuses(with_state("[["), {"no JSON object"}));
  EXPECT_TRUE(refuses(with_part(".absmax", {"U8", {3}, "abc"}), {"absmax", "needs 22"}));
  EXPECT_TRUE(refuses(with_part(".quant_map", raw_of("F32", kernel::fp4_book)), {"quant_map"}));
}

TEST_F(PackedUnits, AQuantisedVisionTowerIsSavedDecoded) {
  const ModelConfig config(tiny_decoder("gemma3"), "config.json");
  RawModel model = create_raw_model(scratch_ / "model", config.json());
  const PlainlyQuantised tower(RandomMatrix(9, 20, false).values, 20, scheme_named("nf4"));
  for (const auto& [ending, part] : tower.stored) model["vision_tower.fc1" + ending] = part;
  write_raw(scratch_ / "model", model);
  UnchangedTensors(scratch_ / "model", {}, UnchangedNames(config)).keep_in(scratch_ / "kept", {});
  EXPECT_EQ(read_tensors(scratch_ / "kept"), (Tensors{{"vision_tower.fc1.weight", tower.decoded}}));
}

}  // namespace
}  // namespace troupe::test
