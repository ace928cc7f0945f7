#include "actors/supervisor/run_comparison.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "actors/rank/gradient_dump.hpp"
#include "io/json_file.hpp"
#include "io/weights/tensor_files.hpp"
#include "model/weights/stored_names.hpp"

namespace troupe {
namespace {

// Euclidean norms.
struct TensorGap {
  std::string name;
  double distance = 0;   // Of actual - expected.
  double size = 0;       // Of expected - origin.
  double magnitude = 0;  // Of expected.
};

std::vector<float> read_box(const TensorFiles* files, const std::string& name, const Box& box) {
  std::vector<float> values(box.size());
  if (files != nullptr) files->read(name, box, View::vector(values.data(), DType::f32, box.size()));
  return values;
}

double squared(double value) { return value * value; }

// In the order of `tensors`. Without an origin, it is zero. A block's experts count as the tensors that stack
// them, since rounding can move a token from one to another.
std::vector<TensorGap> measure_gaps(const std::vector<TensorInfo>& tensors,
                                    const std::filesystem::path& actual,
                                    const std::filesystem::path& expected,
                                    const std::optional<std::filesystem::path>& origin = {}) {
  const TensorFiles actual_files(actual);
  const TensorFiles expected_files(expected);
  const std::unique_ptr<TensorFiles> origin_files = origin ? std::make_unique<TensorFiles>(*origin) : nullptr;
  std::vector<TensorGap> gaps;
  std::map<std::string, size_t> places;
  for (const TensorInfo& tensor : tensors) {
    const std::optional<StackedPlace> expert = stacked_place_of(tensor.name);
    const auto [place, is_new] = places.try_emplace(expert ? expert->tensor : tensor.name, gaps.size());
    if (is_new) gaps.push_back({place->first});
    TensorGap& sums = gaps[place->second];
    for (const Box& box : row_blocks(tensor)) {
      const std::vector<float> got = read_box(&actual_files, tensor.name, box);
      const std::vector<float> wanted = read_box(&expected_files, tensor.name, box);
      const std::vector<float> start = read_box(origin_files.get(), tensor.name, box);
      for (size_t i = 0; i < got.size(); ++i) {
        sums.distance += squared(double{got[i]} - wanted[i]);
        sums.size += squared(double{wanted[i]} - start[i]);
        sums.magnitude += squared(wanted[i]);
      }
    }
  }
  for (TensorGap& gap : gaps)
    gap = {gap.name, std::sqrt(gap.distance), std::sqrt(gap.size), std::sqrt(gap.magnitude)};
  return gaps;
}

std::vector<Json> steps_of(const RunRecord& run) {
  std::vector<Json> entries = read_json_object(run.model() / "trainer_state.json").at("log_history");
  std::erase_if(entries, [](const Json& entry) { return !entry.contains("loss"); });
  return entries;
}

double largest_size(const std::vector<TensorGap>& gaps) {
  return std::ranges::max(gaps, {}, &TensorGap::size).size;
}

// A tensor that is almost zero in truth is all rounding, so it is measured against the largest instead.
double relative(double distance, double size, double largest) {
  return distance <= 0 ? 0 : distance / std::max(size, largest / 100);
}

class Comparer {
 public:
  Comparer(const RunRecord& actual, const RunRecord& expected, const ComparisonRules& rules)
      : actual_(actual), expected_(expected), rules_(rules) {}

  Comparison run() {
    const std::vector<Json> got = steps_of(actual_);
    const std::vector<Json> wanted = steps_of(expected_);
    for (size_t index = 0; index < wanted.size(); ++index) {
      const int64_t step = wanted[index].at("step");
      const double loss = wanted[index].at("loss");
      note({step, "the loss", relative(std::abs(got.at(index).at("loss").get<double>() - loss), loss, 1),
            rules_.tolerance});
      // In fp16, rounding can decide whether a step overflows. After that the runs rightly differ.
      const bool skipped = wanted[index].at("grad_norm").is_null();
      if (skipped != got[index].at("grad_norm").is_null()) return result_;
      if (!skipped) compare_gradients(step);
    }
    compare_weights(std::ssize(wanted));
    result_.cut_short = false;
    return result_;
  }

 private:
  void note(const Discrepancy& found) {
    if (found.error >= result_.largest.error) result_.largest = found;
    judge(found);
  }

  void judge(const Discrepancy& found) {
    if (!(found.error <= found.allowed) && !result_.first_beyond) result_.first_beyond = found;
  }

  void compare_gradients(int64_t step) {
    const std::vector<TensorGap> gaps = measure_gaps({rules_.tensors.rbegin(), rules_.tensors.rend()},
                                                     GradientDump::folder_of(actual_.gradients(), step),
                                                     GradientDump::folder_of(expected_.gradients(), step));
    const double largest = largest_size(gaps);
    for (const TensorGap& gap : gaps) {
      note(
          {step, "the gradient of " + gap.name, relative(gap.distance, gap.size, largest), rules_.tolerance});
      if (gap.size < rules_.tolerance * largest) faint_.insert(gap.name);
    }
    ++result_.steps;
  }

  // If a share t of the elements of a gradient is rounding, AdamW may move each a whole step the other way.
  void compare_weights(int64_t steps) {
    const double allowed = rules_.normalising ? 2 * std::sqrt(rules_.tolerance) : rules_.tolerance;
    const std::vector<TensorGap> gaps =
        measure_gaps(rules_.tensors, actual_.model(), expected_.model(), rules_.start);
    const double largest = largest_size(gaps);
    for (const TensorGap& gap : gaps) {
      if (rules_.normalising && faint_.contains(gap.name)) continue;
      const double rounding =
          static_cast<double>(steps) * std::numeric_limits<float>::epsilon() * gap.magnitude;
      // With the same random bits, values that lie d apart round a whole bf16 step u apart with the odds d /
      // u.
      const double flips = rules_.pure_bf16 ? std::sqrt(0x1p-7 * gap.magnitude * allowed * gap.size) : 0;
      judge({steps, "the update of " + gap.name, relative(gap.distance - rounding - flips, gap.size, largest),
             allowed});
    }
  }

  const RunRecord& actual_;
  const RunRecord& expected_;
  const ComparisonRules& rules_;
  Comparison result_;
  std::set<std::string> faint_;  // Tensors whose whole gradient lies within the tolerance.
};

}  // namespace

Comparison compare_runs(const RunRecord& actual, const RunRecord& expected, const ComparisonRules& rules) {
  return Comparer(actual, expected, rules).run();
}

}  // namespace troupe
