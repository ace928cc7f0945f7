#include "io/weights/tensor_files.hpp"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "core/error.hpp"
#include "io/input_file.hpp"
#include "io/json_file.hpp"
#include "io/weights/shard_index.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using test::refuses;
using testing::ElementsAre;

std::vector<float> read_all(const TensorFiles& files, const std::string& name) {
  const std::vector<int64_t>& shape = files.info(name).shape;
  const Box box{{0, shape.size() == 2 ? shape[0] : 1}, {0, shape.back()}};
  std::vector<float> values(box.size());
  files.read(name, box, View::vector(values.data(), DType::f32, box.size()));
  return values;
}

class TensorFilesTest : public testing::Test {
 protected:
  std::set<std::string> listing() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(scratch.path())) names.insert(entry.path().filename());
    return names;
  }

  testing::AssertionResult refuses_folder(std::initializer_list<std::string_view> parts) const {
    return refuses([&] { TensorFiles{scratch.path()}; }, parts);
  }

  test::Scratch scratch;
  std::vector<TensorInfo> tensors{{"a", DType::f32, {4, 6}}, {"b", DType::bf16, {8}}};
};

TEST_F(TensorFilesTest, ReadsGradientsThatPyTorchWrote) {
  const TensorFiles files(test::fixture("models/llama/gradients"));
  double squares = 0;
  for (const std::string& name : files.names()) {
    for (const double value : read_all(files, name)) squares += value * value;
  }
  const Json expected = read_json_object(test::fixture("models/llama/expected.json"));
  EXPECT_NEAR(std::sqrt(squares), expected["grad_norm"].get<double>(), 1e-9);
}

TEST_F(TensorFilesTest, ReadsShardsThatTransformersWrote) {
  const TensorFiles files(test::fixture("models/llama_bias"));
  EXPECT_EQ(files.names(), TensorFiles(test::fixture("models/llama_bias/gradients")).names());
  EXPECT_EQ(files.info("lm_head.weight").dtype, DType::f16);
  EXPECT_THAT(files.info("lm_head.weight").shape, ElementsAre(61, 32));
  EXPECT_THAT(read_all(files, "model.norm.weight"), testing::Each(testing::FloatNear(1, 0.9)));
  EXPECT_FALSE(files.contains("model.nothing"));
  EXPECT_TRUE(refuses([&] { files.info("model.nothing"); }, {"llama_bias", "model.nothing"}));
}

TEST_F(TensorFilesTest, WritesWhatTransformersLooksFor) {
  TensorFiles::create(scratch.path(), tensors, 100);
  EXPECT_THAT(listing(), ElementsAre("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
                                     "model.safetensors.index.json"));
  const Json index = read_json_object(scratch / shard_index_name);
  EXPECT_EQ(index["metadata"]["total_size"], 112);
  EXPECT_EQ(index["weight_map"]["b"], "model-00002-of-00002.safetensors");
  EXPECT_EQ(SafetensorsFile(scratch / "model-00002-of-00002.safetensors").metadata().at("format"), "pt");

  TensorFiles::create(scratch.path(), tensors, 112);
  EXPECT_THAT(listing(), ElementsAre("model.safetensors"));
  EXPECT_EQ(SafetensorsFile(scratch / single_weights_name).metadata().at("format"), "pt");
}

TEST_F(TensorFilesTest, KeepsEveryTensorAndTheLimitWhateverWasThereBefore) {
  EXPECT_TRUE(rc::check([&] {
    const int64_t limit = *rc::gen::inRange(1, 200);
    std::vector<TensorInfo> wanted(*rc::gen::inRange(1, 8));
    for (size_t index = 0; index < wanted.size(); ++index) {
      wanted[index] = {std::to_string(index), DType::f32, {*rc::gen::inRange(0, 30)}};
    }
    TensorFiles::create(scratch.path(), wanted, limit);

    const TensorFiles files(scratch.path());
    for (const TensorInfo& tensor : wanted) RC_ASSERT(files.info(tensor.name).shape == tensor.shape);
    size_t stored = 0;
    for (const std::string& name : listing()) {
      if (name == shard_index_name) continue;
      const SafetensorsFile shard(scratch / name);
      int64_t bytes = 0;
      for (const std::string& tensor : shard.names()) bytes += shard.info(tensor).bytes();
      RC_ASSERT(bytes <= limit || shard.names().size() == 1);
      stored += shard.names().size();
    }
    RC_ASSERT(stored == wanted.size());
  }));
}

TEST_F(TensorFilesTest, SeveralWritersFillDisjointBoxes) {
  TensorFiles::create(scratch.path(), tensors, 100);
  std::vector<std::jthread> writers(3);
  for (int rank = 0; rank < 3; ++rank) {
    writers[rank] = std::jthread([&, rank] {
      const TensorFiles files(scratch.path(), TensorFiles::Access::write);
      std::vector<float> values(8, static_cast<float>(rank + 1));
      files.write("a", {{0, 4}, Partition{6, 3}[rank]}, View::matrix(values.data(), DType::f32, 4, 2));
      files.sync();
    });
  }
  writers.clear();
  const std::vector<float> values = read_all(TensorFiles(scratch.path()), "a");
  for (size_t index = 0; index < values.size(); ++index)
    EXPECT_EQ(static_cast<size_t>(values[index]), index % 6 / 2 + 1);
}

TEST_F(TensorFilesTest, ReplacesALinkAndSparesItsTarget) {
  const fs::path blob = scratch.write("blob", "cached weights");
  fs::create_symlink(blob, scratch / single_weights_name);
  TensorFiles::create(scratch.path(), tensors);
  EXPECT_EQ(read_file(blob), "cached weights");
}

TEST_F(TensorFilesTest, SaysWhatAFolderWithoutSafetensorsNeeds) {
  EXPECT_TRUE(refuses_folder({"model.safetensors", "save_pretrained"}));
  scratch.write("pytorch_model.bin", "");
  EXPECT_TRUE(refuses_folder({"pytorch_model.bin", "python -c", "save_pretrained"}));
}

TEST_F(TensorFilesTest, RefusesAnIndexThatItsShardsDoNotMatch) {
  TensorFiles::create(scratch.path(), tensors, 100);
  fs::remove(scratch / "model-00002-of-00002.safetensors");
  EXPECT_TRUE(refuses_folder({"model-00002-of-00002.safetensors", "No such file"}));
  scratch.write(shard_index_name, R"({"weight_map": {"b": "model-00001-of-00002.safetensors"}})");
  EXPECT_TRUE(refuses_folder({"model-00001-of-00002.safetensors lacks b"}));
  scratch.write(shard_index_name, R"({"weight_map": {"b": 1}})");
  EXPECT_TRUE(refuses_folder({"no file name for b"}));
  scratch.write(shard_index_name, "{}");
  EXPECT_TRUE(refuses_folder({"weight_map"}));
}

TEST_F(TensorFilesTest, RefusesAnIndexThatLeavesItsFolder) {
  TensorFiles::create(scratch / "other", tensors);
  const std::string absolute = scratch / "other" / single_weights_name;
  for (const std::string& path : {absolute, {"../other/model.safetensors"}, {"a/../.."}, {}, {"..\0x", 4}}) {
    scratch.write("model/model.safetensors.index.json", Json{{"weight_map", {{"a", path}}}}.dump());
    EXPECT_TRUE(refuses([&] { TensorFiles{scratch / "model"}; }, {"places a in"})) << path;
  }
}

TEST_F(TensorFilesTest, LimitsTheIndex) {
  fs::resize_file(scratch.write(shard_index_name, "{}"), largest_input_file + 1);
  EXPECT_TRUE(refuses_folder({shard_index_name, "more than 268435456 bytes"}));
}

}  // namespace
}  // namespace troupe
