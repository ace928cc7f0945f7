#include "job/setup/job_data.hpp"

#include <fmt/format.h>
#include <spdlog/logger.h>

#include <set>

#include "config/compat/foreign_flags.hpp"
#include "config/data_sets.hpp"
#include "core/error.hpp"
#include "io/data/batches/row_order.hpp"
#include "io/data/files/columnar_rows.hpp"
#include "io/data/files/dataset_layout.hpp"
#include "io/hub/hub_settings.hpp"
#include "io/input_file.hpp"
#include "job/setup/job_model.hpp"
#include "model/families/families.hpp"
#include "model/sampling/stop_ids.hpp"

namespace troupe {
namespace {

// A mistyped path should not cost a download.
void check_data_exists(std::string_view setting, const std::vector<DataSet>& sets) {
  for (const DataSet& set : sets) {
    for (const std::string& name : set.names) {
      if (set.weight == 0 || is_present(name) || is_glob(name) || could_be_on_hub(name)) continue;
      throw InputError("{} {} is neither a file nor a folder here, nor a hub name such as owner/dataset",
                       setting, name);
    }
  }
}

std::string source_name(const DataSet& set, const SplitChoice& choice) {
  std::vector<std::string> details;
  if (!set.config.empty()) details.push_back(set.config);
  if (choice.is_implied || choice.split() != SplitChoice{choice.role}.split())
    details.push_back(choice.split());
  const std::string names = fmt::format("{}", fmt::join(set.names, ", "));
  return details.empty() ? names : fmt::format("{} ({})", names, fmt::join(details, ", "));
}

struct SourceFinder {
  const Environment hub;
  const JobRequest& request;
  JobObserver& observer;
  const bool takes_all_splits;  // As format 1 did.

  DataFiles files_of(const std::string& name, const std::string& revision, SplitChoice choice) const {
    if (is_present(name) || !could_be_on_hub(name)) {
      if (takes_all_splits) choice.role = Split::all;
      return find_data_files(name, choice);
    }
    HubRequest asked = hub_request(name, observer, request.stop);
    asked.revision = revision;
    DataFiles found;
    found.taken = fetch_dataset(asked, hub, [&](const FileListing& files, const ReadListedFile& read) {
      DataFiles chosen = files_of_split(name, files, read, choice);
      found.warnings = std::move(chosen.warnings);
      return chosen.taken;
    });
    return found;
  }

  std::vector<DataSource> sources_of(const std::vector<DataSet>& sets, Split role, bool is_implied) const {
    std::vector<DataSource> sources;
    for (const DataSet& set : sets) {
      if (set.weight == 0) continue;
      const SplitChoice choice{role, set.config, set.split, is_implied};
      DataSource& source = sources.emplace_back(DataSource{
          source_name(set, choice), {}, set.columns, set.weight, names_held_out_split(choice.split())});
      std::set<std::filesystem::path> seen;
      for (const std::string& name : set.names) {
        const DataFiles found = files_of(name, set.revision, choice);
        for (const std::string& warning : found.warnings) observer.log().warn(warning);
        for (const std::filesystem::path& file : found.taken) {
          if (!seen.insert(std::filesystem::absolute(file).lexically_normal()).second)
            throw InputError("{} is named twice, so its rows would count twice; name it once", file.string());
          source.files.push_back(file);
        }
      }
    }
    return sources;
  }
};

// Listing a set twice doubles its weight, but then a held-out row's copy would be trained on.
void check_listed_once(const std::vector<DataSource>& sources) {
  std::set<std::filesystem::path> seen;
  for (const DataSource& source : sources) {
    for (const std::filesystem::path& file : source.files) {
      if (seen.insert(std::filesystem::canonical(file)).second) continue;
      throw InputError(
          "the mixture has {} twice, so rows that are split off it would not be held out; give "
          "eval_dataset_name",
          file.string());
    }
  }
}

// Packing will cut the rows into pieces, so reading must not cut them.
void keep_rows_whole(DatasetRequest& asked, const Settings& settings, int64_t context) {
  if (settings.pack_length() > context && (asked.positions > 0 || !settings.max_length)) {
    throw InputError(
        "packing_strategy {} would make rows of {} tokens, but the model takes {}; set max_length to that or "
        "less",
        settings.packing_strategy, settings.pack_length(), context);
  }
  asked.held_out_length =
      asked.positions > 0 ? std::min(asked.positions, asked.max_length) : asked.max_length;
  asked.max_length = unlimited_length;
  asked.max_length_is_context = false;
  asked.positions = 0;
}

}  // namespace

JobData::JobData(const Settings& settings, const JobRequest& request, JobObserver& observer, Need need,
                 bool continues_format_1) {
  if (!settings.has_training_data() && request.feed == nullptr && request.task == JobTask::train &&
      need == Need::everything)
    throw InputError("dataset_name is missing; give data files, a folder or a dataset on the hub");
  const std::vector<DataSet> training = training_sets(settings);
  const std::vector<DataSet> held_out = held_out_sets(settings);
  check_data_exists(settings.dataset_mixture.empty() ? "dataset_name" : "the mixture's set", training);
  check_data_exists("eval_dataset_name", held_out);
  const SourceFinder finder{with_cache_dir(request.environment, settings.cache_dir), request, observer,
                            continues_format_1};
  // The held-out split is the smaller download, and the likelier to be missing.
  held_out_ = finder.sources_of(held_out, Split::held_out, settings.eval_dataset_name.empty());
  if (request.task != JobTask::train) return;
  training_ = finder.sources_of(training, Split::training, false);
  if (settings.eval_split > 0 && training_.size() > 1) check_listed_once(training_);
  if (!continues_format_1) check_no_file_shared(training_, held_out_);
}

bool could_be_on_hub(const std::string& name) { return is_hub_name(name) && !names_data_files(name); }

std::vector<std::string> lines_on_sources(const RowCounts& counts) {
  std::vector<std::string> lines;
  if (!counts.is_of_mixture()) return lines;
  for (const SourceCounts& source : counts.sources) {
    lines.push_back(fmt::format("{} of {} rows in {}, as {}: {} tokens", source.rows, source.rows_in_files,
                                source.name, source.format, source.tokens));
  }
  return lines;
}

DatasetRequest JobModel::data_request(const Settings& settings, Split split, const JobRequest& request,
                                      JobObserver& observer) const {
  DatasetRequest asked{options_for(settings, split, context)};
  asked.sources = data.sources(split);
  asked.arrow_module = arrow_module_of(request.worker_program, request.environment);
  asked.continues_format_1 = continues_format_1;
  asked.model_folder = tokenizer_folder_;
  asked.vocabulary_size = vocabulary_size_of(config);
  asked.has_vision_tower = family_of(config).is_wrapper;
  asked.positions = needs.positions;
  if (split == Split::training && packing_splits_rows(settings)) keep_rows_whole(asked, settings, context);
  asked.classes = classes_;
  asked.scoring = needs.rows;
  asked.problem_type = problem_type_;
  asked.ignores_labels = request.task == JobTask::predict;
  asked.end_ids = stop_ids(sources.model, nullptr);
  asked.threads = available_cores();
  asked.on_progress = [&observer, &request, name = asked.sources.size() > 1 ? "the mixture" : asked.name()](
                          int64_t done, int64_t total) {
    report_transfer(observer, request.stop, "Reading " + name, done, total);
  };
  asked.on_warning = [&observer](const std::string& warning) { observer.log().warn(warning); };
  return asked;
}

}  // namespace troupe
