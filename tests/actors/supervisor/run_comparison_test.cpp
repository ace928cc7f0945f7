#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "actors/supervisor/run_comparison.hpp"
#include "io/json_file.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

class RunComparison : public testing::Test {
 protected:
  using Values = std::array<float, 3>;

  void write_tensors(const std::filesystem::path& folder, Values values) const {
    std::filesystem::create_directories(folder);
    TensorFiles::create(folder, tensors_);
    const TensorFiles files(folder, TensorFiles::Access::write);
    for (size_t i = 0; i < values.size(); ++i)
      files.write(tensors_[i].name, {{0, 1}, {0, 1}}, View::vector(&values[i], DType::f32, 1));
  }

  RunRecord record(const char* name, double loss, Values second_gradient, Values weights) const {
    RunRecord run{scratch_ / name};
    write_tensors(run.gradients() / "1", {1, 2, 3});
    write_tensors(run.gradients() / "2", second_gradient);
    write_tensors(run.model(), weights);
    write_json(
        run.model() / "trainer_state.json",
        {{"log_history",
          {{{"step", 1}, {"loss", 5}, {"grad_norm", 1}}, {{"step", 2}, {"loss", loss}, {"grad_norm", 1}}}}});
    return run;
  }

  std::string first_difference(double loss, Values second_gradient, Values weights) const {
    write_tensors(scratch_ / "start", {10, 10, 10});
    const std::optional<Discrepancy> first =
        compare_runs(record("actual", loss, second_gradient, weights),
                     record("expected", 4, {1, 2, 3}, {9, 9, 9}), {tensors_, scratch_ / "start", 0.01})
            .first_beyond;
    return first ? std::to_string(first->step) + ": " + first->what : "none";
  }

  Scratch scratch_;
  std::vector<TensorInfo> tensors_{
      {.name = "embedding", .shape = {1}}, {.name = "block", .shape = {1}}, {.name = "head", .shape = {1}}};
};

TEST_F(RunComparison, NamesWhatDiffersFirst) {
  EXPECT_EQ(first_difference(4.01, {1, 2.01F, 3}, {9, 9.005F, 9}), "none");
  EXPECT_EQ(first_difference(4.1, {2, 4, 3}, {8, 8, 9}), "2: the loss");
  EXPECT_EQ(first_difference(4, {2, 4, 3}, {8, 8, 9}), "2: the gradient of block");
  EXPECT_EQ(first_difference(4, {1, 2, NAN}, {9, 9, 9}), "2: the gradient of head");
  // The weight is within the tolerance, but its change is not.
  EXPECT_EQ(first_difference(4, {1, 2, 3}, {9, 9.05F, 9}), "2: the update of block");
}

TEST_F(RunComparison, TakesABlocksExpertsTogether) {
  for (size_t expert = 0; expert < 3; ++expert)
    tensors_[expert].name = "model.layers.0.mlp.experts." + std::to_string(expert) + ".down_proj.weight";
  EXPECT_EQ(first_difference(4, {1.02F, 2, 3}, {9, 9, 9}), "none");
  EXPECT_EQ(first_difference(4, {2, 1, 3}, {9, 9, 9}),
            "2: the gradient of model.layers.0.mlp.experts.down_proj");
}

}  // namespace
}  // namespace troupe::test
