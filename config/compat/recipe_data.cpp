#include "config/compat/recipe_data.hpp"

#include <algorithm>
#include <utility>

#include "config/compat/mixture.hpp"
#include "config/json_setting.hpp"
#include "config/number.hpp"
#include "config/setting_value.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

// What is held out of rows that take the place of a recipe's own.
constexpr const char* replaced_eval_split = "0.05";

std::string text_under(const GivenSettings& given, const std::string& name) {
  return given.contains(name) ? given.at(name).text : "";
}

class DataSettler {
 public:
  DataSettler(SettingsLayer& layer, const GivenSettings& flags, const GivenSettings& job_file)
      : layer_(layer), flags_(flags), job_file_(job_file), test_size_(layer.take("test_split_size")) {}

  void settle() {
    const std::string flagged = text_under(flags_, "dataset_name");
    const std::string written = data_names_text(data_names_in(text_under(job_file_, "dataset_name")));
    const bool has_mixture = take_mixture();
    if (!flagged.empty() && (has_mixture || (!written.empty() && written != flagged))) {
      replace_recipes_data(data_names_in(flagged));
    } else if (has_mixture) {
      use_mixture();
    }
    for (const char* name : {"dataset_splits", "dataset_configs"}) drop(name, "without dataset_mixer");
    if (!test_size_) return;
    if (names_held_out_rows())
      return layer_.ignore("test_split_size (with other held-out rows)", test_size_->origin);
    layer_.set("eval_split", written_as("test_split_size", *test_size_));
  }

 private:
  void drop(const std::string& name, std::string_view why) {
    if (const std::optional<GivenValue> given = layer_.take(name))
      layer_.ignore(fmt::format("{} ({})", name, why), given->origin);
  }

  void drop_from_file(const std::string& name) {
    if (!flags_.contains(name)) drop(name, "replaced by dataset_name");
  }

  bool names_held_out_rows() const {
    return !text_under(layer_.values, "eval_dataset_name").empty() || layer_.find("eval_split") != nullptr;
  }

  // A mixture among the flags overrides one in the job file, whatever their names.
  bool take_mixture() {
    const auto names = {"dataset_mixture", "dataset_mixer", "datasets"};
    const bool is_flag = std::ranges::any_of(names, [&](const char* name) { return flags_.contains(name); });
    for (const std::string name : names) {
      const std::optional<GivenValue> given = layer_.take(name);
      if (!given || (is_flag && !flags_.contains(name))) continue;
      if (!mixture_name_.empty())
        throw InputError("{} (from {}) and {} (from {}) both give a mixture; keep one", mixture_name_,
                         mixture_.origin, name, given->origin);
      mixture_name_ = name;
      mixture_ = *given;
    }
    return !mixture_name_.empty();
  }

  void use_mixture() {
    const Mixture mixture = mixture_name_ == "dataset_mixer"
                                ? read_mixer(mixture_, layer_.take("dataset_splits"),
                                             layer_.take("dataset_configs"), layer_.locate)
                                : read_mixture(mixture_name_, mixture_, layer_.locate);
    const GivenValue canonical{mixture.text(), mixture_.origin};
    layer_.set("dataset_mixture",
               mixture_name_ == "dataset_mixture" ? canonical : written_as(mixture_name_, canonical));
    for (const char* name : {"dataset_name", "dataset_train_split"}) drop(name, "with a mixture");
    if (!test_size_) test_size_ = mixture.test_split_size;
    if (mixture.test_split) layer_.values.emplace("dataset_test_split", *mixture.test_split);
  }

  // A recipe's config and splits may still suit a copy of its dataset, but plain files have neither.
  void replace_recipes_data(const std::vector<std::string>& names) {
    const bool are_files = std::ranges::all_of(names, names_data_files);
    if (!mixture_name_.empty()) set_mixture_aside();
    if (!job_file_.contains("eval_dataset_name")) {
      drop_from_file("dataset_revision");
      if (are_files) {
        for (const char* name : {"dataset_config", "dataset_train_split", "dataset_test_split"})
          drop_from_file(name);
      }
    }
    if (names_held_out_rows() || flags_.contains("test_split_size")) return;
    if (test_size_ && parse_number(test_size_->text).value_or(0) < 1) return;

    // A count of rows was chosen for the recipe's own data.
    const std::optional<GivenValue> count = std::exchange(test_size_, std::nullopt);
    if (count) layer_.ignore("test_split_size (replaced by dataset_name)", count->origin);
    if (!evaluates() || flags_.contains("dataset_test_split") || (!count && !are_files)) return;
    layer_.set("eval_split", {replaced_eval_split, "the default when dataset_name replaces a recipe's data"});
    layer_.say(
        NoteKind::warning,
        fmt::format("dataset_name replaces the job file's data and its held-out rows, so eval_split {} holds "
                    "out some of the new rows; give eval_split, eval_dataset_name or eval_strategy no to "
                    "choose otherwise",
                    replaced_eval_split));
  }

  // Its sets are not read, so that a fault in them cannot stop the job.
  void set_mixture_aside() {
    layer_.ignore(mixture_name_ + " (replaced by dataset_name)", mixture_.origin);
    for (const char* name : {"dataset_splits", "dataset_configs"}) drop(name, "replaced by dataset_name");
    if (test_size_ || mixture_name_ != "dataset_mixture" || mixture_.text.starts_with('[')) return;
    const JsonSetting map(mixture_name_, mixture_, layer_.locate);
    if (const ConfigNode* size = map.root.find("test_split_size"); size != nullptr && !size->text.empty())
      test_size_ = GivenValue{size->text, map.origin_of(*size)};
  }

  bool evaluates() const {
    return asks_for_evaluations({.eval_strategy = text_under(layer_.values, "eval_strategy"),
                                 .eval_on_start = parse_truth(text_under(layer_.values, "eval_on_start"))});
  }

  SettingsLayer& layer_;
  const GivenSettings& flags_;
  const GivenSettings& job_file_;
  std::optional<GivenValue> test_size_;
  std::string mixture_name_;  // As it was written. Empty without a mixture.
  GivenValue mixture_;
};

}  // namespace

void settle_data(SettingsLayer& layer, const GivenSettings& flags, const GivenSettings& job_file) {
  DataSettler(layer, flags, job_file).settle();
}

}  // namespace troupe
