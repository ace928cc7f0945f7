#include "job/setup/job_model.hpp"

#include <spdlog/logger.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "config/compat/foreign_flags.hpp"
#include "core/error.hpp"
#include "io/data/formats/label_column.hpp"
#include "io/hub/hub.hpp"
#include "io/hub/hub_settings.hpp"
#include "io/input_file.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/tokenizer_edits.hpp"
#include "model/families/classifier.hpp"
#include "model/families/config_fields.hpp"
#include "model/families/families.hpp"
#include "model/objectives/objectives.hpp"
#include "model/weights/base_quantisation.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

WeightSources find_sources(ModelFinder& finder, const Settings& settings, const JobRequest& request,
                           Need need) {
  if (request.task == JobTask::train && !settings.trains_adapter()) check_full_training(settings);
  const bool names_revision = request.settings.contains("model_revision");
  WeightSources sources = finder.find({settings.model_name_or_path, settings.adapter_name_or_path,
                                       names_revision ? settings.model_revision : ""},
                                      need);
  sources.seed = settings.seed;
  return sources;
}

// A plan needs no weights, but goes by those that are there.
bool has_weight_files(const fs::path& folder) {
  try {
    const TensorFiles files(folder);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

int64_t context_of(const ModelConfig& config, const RowNeeds& needs) {
  if (needs.positions > 0) return needs.positions;
  return std::clamp<int64_t>(context_in(config).value_or(unlimited_length), 2, unlimited_length);
}

std::vector<std::string> vocabulary_modules(const ModelConfig& config) {
  const Parameters untied = parameters_of(make_model(config.with({{"tie_word_embeddings", false}})));
  std::vector<std::string> modules;
  for (const Parameter& parameter : untied.all) {
    if (parameter.role == Parameter::Role::vocabulary)
      modules.push_back(module_of(parameter.pieces[0].tensor.name));
  }
  return modules;
}

// A classifier's tokenizer needs a token to pad with. If it has none, the model's will do, or else its last.
Settings with_pad_token(Settings settings, const fs::path& folder, std::optional<int64_t> padding_id) {
  if (!settings.pad_token.empty() || !is_present(folder / "tokenizer.json")) return settings;
  const Tokenizer tokenizer(folder);
  if (tokenizer.special_tokens().contains("pad_token")) return settings;
  const auto id = static_cast<int32_t>(padding_id.value_or(-1));
  if (id >= 0 && id < tokenizer.size() && tokenizer.is_added(id)) {
    settings.pad_token = tokenizer.token_text(id);
  } else {
    settings.pad_token = settings.eos_token.empty() ? tokenizer.eos_token().value_or("") : settings.eos_token;
  }
  return settings;
}

std::optional<int64_t> pad_token_in(const fs::path& folder) {
  if (!is_present(folder / "tokenizer.json")) return std::nullopt;
  const Tokenizer tokenizer(folder);
  const std::map<std::string, std::string> tokens = tokenizer.special_tokens();
  return tokens.contains("pad_token") ? tokenizer.id_of(tokens.at("pad_token")) : std::nullopt;
}

}  // namespace

fs::path tokenizer_folder_of(const WeightSources& sources) {
  return !sources.adapter.empty() && fs::exists(sources.adapter / "tokenizer.json") ? sources.adapter
                                                                                    : sources.model;
}

JobModel::JobModel(const Settings& settings, const JobRequest& request, const InputOptions& options,
                   JobObserver& observer)
    : data(settings, request, observer, options.need, options.continues_format_1),
      finder(with_cache_dir(request.environment, settings.cache_dir), options.scratch, observer,
             request.stop),
      sources(find_sources(finder, settings, request, options.need)),
      config(ModelConfig::read(sources.model / "config.json")),
      continues_format_1(options.continues_format_1),
      reader(request, options.scratch, options.token_cache),
      stored_vocabulary_(vocabulary_size_of(config)),
      tokenizer_folder_(tokenizer_folder_of(sources)) {
  if (request.layers) config = cut_to_layers(config, *request.layers);
  if (!sources.adapter.empty()) config = config_under_adapter(config, sources.adapter);
  const std::string_view classifier = family_of(config).classifier;
  if (request.task == JobTask::train && !settings.trains_adapter()) check_full_training(config);
  has_trained_head_ = comes_with_head(config);
  if (settings.asks_for_classifier() && !is_classifier(config) && !continues_format_1) {
    if (classifier.empty())
      config.refuse(
          "model_type",
          "it has no class with a score head; leave out problem_type, num_labels and lora_task_type");
    config = config.with({{"architectures", Json::array({classifier})}});
  }
  needs = row_needs_of(config);
  objective_ = request.task == JobTask::predict && needs.classes > 0 ? yield_scores : objective_of(settings);
  const bool is_reward_model = settings.goal() == Goal::reward;
  if (needs.classes > 0 && settings.goal() != Goal::sft && !is_reward_model) {
    throw InputError(
        "{} is a classifier, but `troupe {}` trains a language model; name one, or use `troupe reward`",
        settings.model_name_or_path, settings.objective);
  }
  context = context_of(config, needs);
  const bool pads = needs.rows.scores_last_token && request.task == JobTask::train;
  const bool has_new_tokens =
      fit_tokens(pads ? with_pad_token(settings, tokenizer_folder_,
                                       is_reward_model ? std::nullopt : needs.rows.padding_id)
                      : settings,
                 with_cache_dir(request.environment, settings.cache_dir), options.scratch, observer.log());
  const std::optional<int64_t> stored_padding = needs.rows.padding_id;
  if (pads) fit_padding(settings);
  if (const auto id = row_needs_of(config).rows.padding_id;
      is_reward_model && settings.trains_adapter() && id && id != stored_padding)
    observer.log().warn(
        "PEFT takes pad_token_id from the base's config, so set model.config.pad_token_id = {} when you load "
        "this adapter with it",
        *id);
  if (needs.rows.positions_skip_padding && !settings.pad_token.empty() &&
      pad_token_in(tokenizer_folder_) != needs.rows.padding_id)
    config.refuse("pad_token_id", "this model counts its positions from it, so leave pad_token out");
  if (needs.classes > 0)
    is_reward_model ? fit_reward_head(settings, request) : fit_labels(settings, request, observer);
  if (settings.trains_adapter()) open_adapter(settings, request);
  if (adapter_ && request.task == JobTask::train) adapter_->check_dropout();
  if (adapter_ && has_new_tokens) {
    if (!sources.adapter.empty() && adapter_->adapter.adapted.contains("lm_head"))
      throw InputError("the adapter adapts lm_head, whose tokens this job would change; merge it first");
    const std::vector<std::string> modules = vocabulary_modules(config);
    observer.log().info("The vocabulary has changed, so the adapter trains {} in full",
                        fmt::join(modules, " and "));
    adapter_->save_also(modules);
  }
  fit_quantisation(settings, request, options.need, observer.log());
  build();
  if (options.need == Need::everything) take_weights(settings, request, observer);
}

void JobModel::build() {
  model = make_model(config, lora(), objective_);
  parameters = parameters_of(model);
}

bool JobModel::fit_tokens(const Settings& settings, const Environment& environment, const fs::path& scratch,
                          spdlog::logger& log) {
  const fs::path original = tokenizer_folder_;
  if (edits_tokenizer(settings)) {
    Settings local = settings;
    if (!local.chat_template_path.empty() && !local.chat_template_path.ends_with(".jinja") &&
        !is_present(local.chat_template_path))
      local.chat_template_path =
          fetch_model({.name_or_path = local.chat_template_path, .with_weights = false}, environment);
    edited_tokenizer_ = std::make_unique<TemporaryFolder>(scratch);
    tokenizer_folder_ = edited_tokenizer_->path();
    write_edited_tokenizer(local, original, tokenizer_folder_, continues_format_1);
  } else if (!settings.resize_token_embeddings) {
    return false;
  }

  // Another model's chat template brings its tokens with it.
  const Tokenizer unedited(original);
  const Tokenizer tokenizer(tokenizer_folder_);
  const int64_t rows = vocabulary_size_of(config);
  const bool has_grown = tokenizer.size() > unedited.size();
  if (settings.resize_token_embeddings ? tokenizer.size() == rows : !has_grown || tokenizer.size() <= rows)
    return has_grown;
  log.info("The embedding goes from {} to {} rows{}", rows, tokenizer.size(),
           tokenizer.size() > rows ? "; a new one starts as the mean of the others" : "");
  config = with_vocabulary_size(config, tokenizer.size());
  return true;
}

// A trained head keeps the id that it has learned to pass over, unless the job names another token. A reward
// model takes the tokenizer's, and its embedding goes on as it was, both as in TRL.
void JobModel::fit_padding(const Settings& settings) {
  const bool has_id = needs.rows.padding_id.value_or(-1) >= 0;
  if (settings.goal() == Goal::reward) {
    config =
        with_language(config, {{embedding_padding_key, language_config(config).integers("pad_token_id")}});
  } else if (has_id && has_trained_head_ && settings.pad_token.empty()) {
    return;
  }
  std::optional<int64_t> id = pad_token_in(tokenizer_folder_);
  const std::vector<int64_t> ends = language_config(config).integers("eos_token_id");
  if (!id && !has_id && !ends.empty()) id = ends[0];
  if (id && Range{0, vocabulary_size_of(config)}.contains(*id))
    config = with_language(config, {{"pad_token_id", *id}});
}

void JobModel::fit_labels(const Settings& settings, const JobRequest& request, JobObserver& observer) {
  if (settings.packing)
    throw InputError("packing joins texts to continue, and this model classifies each row; turn it off");
  const std::vector<std::string> stored = read_labels(config);
  const bool trains = request.task == JobTask::train;
  const bool keeps_head = has_trained_head_ && !(trains && settings.ignore_mismatched_sizes);
  problem_type_ =
      settings.problem_type.empty() ? read_problem_type(config) : problem_type_named(settings.problem_type);
  const bool is_new_regression = !has_trained_head_ && problem_type_ == ProblemType::regression &&
                                 !config.has("id2label") && !config.has("num_labels");
  const int64_t count = settings.num_labels.value_or(is_new_regression ? 1 : std::ssize(stored));
  if (keeps_head && count != std::ssize(stored))
    throw InputError(
        "num_labels is {}, but the model's trained head has {}; leave it out, or start a new head with "
        "ignore_mismatched_sizes",
        count, stored.size());
  if (!problem_type_ && count == 1 && (keeps_head || settings.num_labels))
    problem_type_ = ProblemType::regression;

  classes_ = {
      .names = count == std::ssize(stored) ? stored : numbered_labels(count),
      .problem = problem_type_.value_or(count == 1 ? ProblemType::regression : ProblemType::single_label)};
  if (request.task == JobTask::evaluate || (trains && settings.has_training_data())) {
    classes_ = reader.find_classes(
        data_request(settings, trains ? Split::training : Split::held_out, request, observer),
        classes_->names, keeps_head);
  }
  if (settings.num_labels && std::ssize(classes_->names) != count)
    throw InputError("num_labels is {}, but the rows' labels need {} for the problem_type {}; leave it out",
                     count, classes_->names.size(), name_of(classes_->problem));
  sources.new_head = trains && classes_->names != stored && !classes_->rename_head;
  classes_->token_types = needs.token_types;
  config = with_labels(config, classes_->names).with({{"problem_type", name_of(classes_->problem)}});
  needs = row_needs_of(config);
}

void JobModel::fit_reward_head(const Settings& settings, const JobRequest& request) {
  const bool trains = request.task == JobTask::train;
  if (needs.classes != 1) {
    if (has_trained_head_ && !(trains && settings.ignore_mismatched_sizes))
      throw InputError(
          "a reward model has one score, but the model's trained head has {}; start a new head with "
          "ignore_mismatched_sizes",
          needs.classes);
    sources.new_head = trains;
    config =
        with_labels(config, numbered_labels(1)).with({{"problem_type", name_of(ProblemType::regression)}});
  }
  needs = row_needs_of(config);
}

void JobModel::fit_quantisation(const Settings& settings, const JobRequest& request, Need need,
                                spdlog::logger& log) {
  is_stored_quantised_ = scheme_of(config).present();
  config = with_base_quantisation(config, sources, QuantisationFlags::among(request.settings, settings),
                                  need == Need::everything || has_weight_files(sources.model));
  const QuantisationScheme before = scheme_trained_against(sources);
  const QuantisationScheme now = scheme_of(config);
  if (before.is_of_bitsandbytes() && before != now) {
    log.warn("the adapter was trained against a base in {}, but this job's base is {}", before.name(),
             now.present() ? "in " + now.name() : "not quantised");
  }
}

void JobModel::open_adapter(const Settings& settings, const JobRequest& request) {
  std::error_code ignored;
  if (fs::equivalent(settings.output_dir, sources.model, ignored))
    throw InputError(
        "output_dir {} holds the model that the adapter needs, and would lose it; choose another",
        settings.output_dir);
  if (sources.adapter.empty()) {
    adapter_ = new_adapter(settings, config, continues_format_1);
    return;
  }
  adapter_ = read_adapter(sources.adapter, config, request.layers.has_value());
  const auto require_same = [&](const std::string& setting, const std::string& key, const Json& value,
                                const Json& fallback) {
    if (request.settings.contains(setting) && adapter_->config.json().value(key, fallback) != value)
      adapter_->config.refuse(
          key, fmt::format("an adapter keeps that, but {} is {}; leave it out", setting, value.dump()));
  };
  require_same("lora_r", "r", settings.lora_r, 8);
  require_same("lora_alpha", "lora_alpha", settings.lora_alpha, 8);
  require_same("use_rslora", "use_rslora", settings.use_rslora, false);
  if (request.settings.contains("lora_dropout")) {
    adapter_->adapter.dropout = settings.lora_dropout;
    adapter_->config = adapter_->config.with({{"lora_dropout", settings.lora_dropout}});
  }
  const bool names_targets =
      !settings.lora_target_modules.empty() || !settings.lora_target_parameters.empty();
  if (continues_format_1 || (!names_targets && settings.lora_modules_to_save.empty())) return;
  Settings asking = settings;
  if (!names_targets) asking.lora_target_modules = {"all-linear"};
  const Adapter asked = new_adapter(asking, config).adapter;
  std::set<std::string> adapted = adapter_->adapter.adapted;
  for (const std::string& module : asked.saved) {
    if (adapted.contains(module))
      throw InputError("lora_modules_to_save has {}, which the adapter adapts; leave it out, or merge first",
                       module);
  }
  adapter_->save_also({asked.saved.begin(), asked.saved.end()});
  adapted.insert(adapter_->adapter.saved.begin(), adapter_->adapter.saved.end());
  const auto is_same_stack = [](const auto& one, const auto& other) { return one.first == other.first; };
  if (names_targets && (!std::ranges::includes(adapted, asked.adapted) ||
                        !std::ranges::includes(asked.adapted, adapter_->adapter.adapted) ||
                        !std::ranges::equal(asked.stacks, adapter_->adapter.stacks, is_same_stack)))
    throw InputError(
        "an adapter keeps its modules, but lora_target_modules or lora_target_parameters names others; leave "
        "it out, or merge first");
}

void JobModel::take_weights(const Settings& settings, const JobRequest& request, JobObserver& observer) {
  spdlog::logger& log = observer.log();
  weights.emplace(sources);
  const StartingWeights::Findings findings =
      starting_weights().check({.vocabulary = vocabulary_size_of(config) != stored_vocabulary_,
                                .head = settings.ignore_mismatched_sizes});
  if (!findings.unused.empty() && !request.layers) {
    if (!settings.allow_unused_weights && !continues_format_1)
      refuse_unused(findings.unused, ModelConfig::read(sources.model / "config.json"), sources.model);
    log.info("Left out: {} tensors for which the model has no place, such as {}", findings.unused.size(),
             findings.unused.front());
  }
  weights->take_fingerprints([&](int64_t done, int64_t total) {
    report_transfer(observer, request.stop, "Checking " + settings.model_name_or_path, done, total);
  });
  if (adapter_) {
    if (!settings.allow_other_base)
      adapter_->check_base(weights->model_fingerprint(), settings.model_name_or_path);
    adapter_->base_fingerprint = weights->model_fingerprint();
    // The hub's cache names a snapshot by its commit.
    const bool is_from_hub = !is_present(settings.model_name_or_path);
    adapter_->config =
        adapter_->config.with({{"base_model_name_or_path", settings.model_name_or_path},
                               {"revision", is_from_hub ? Json(sources.model.filename().string()) : Json()}});
  }
  if (findings.fresh.empty()) return;
  if (request.task != JobTask::train)
    throw InputError("{} has no {}, so its results would be random; train it first",
                     settings.model_name_or_path, findings.fresh[0]);
  log.log(has_trained_head_ && !sources.new_head ? spdlog::level::warn : spdlog::level::info,
          "Newly initialised weights: {}", fmt::join(findings.fresh, ", "));
  if (!adapter_) return;
  // Nobody else could draw them again.
  for (const std::string& tensor : findings.fresh) adapter_->save_also({module_of(tensor)});
  build();
}

Model JobModel::cut_to(int64_t layers) const {
  return make_model(cut_to_layers(config, layers), lora(), objective_);
}

Model JobModel::model_under(const Settings& settings, std::optional<int64_t> layers) const {
  const std::optional<Adapter> adapter =
      !adapter_ && settings.use_peft ? new_adapter(settings, config).adapter : lora();
  const auto model_of = [&](const ModelConfig& whole) {
    return make_model(layers ? cut_to_layers(whole, *layers) : whole, adapter, objective_);
  };
  if (!settings.load_in_4bit && !settings.load_in_8bit) return model_of(config);
  if (!adapter) check_full_training(settings);
  const QuantisationFlags flags = QuantisationFlags::among({}, settings);
  if (is_stored_quantised_) {
    choose_scheme(config, {}, flags);
    return model_of(config);
  }
  const ModelConfig plain = config.with({{"quantization_config", nullptr}});
  return model_of(with_scheme(plain, choose_scheme(plain, scheme_of(config), flags)));
}

std::vector<std::string> JobModel::decoded(const std::map<int64_t, std::vector<int32_t>>& completions) const {
  std::optional<Tokenizer> tokenizer;
  if (!completions.empty() && is_present(tokenizer_folder_ / "tokenizer.json"))
    tokenizer.emplace(tokenizer_folder_);
  std::vector<std::string> texts;
  texts.reserve(completions.size());
  for (const auto& [row, ids] : completions)
    texts.push_back((tokenizer ? Json(tokenizer->decode_continuation(ids)) : Json(ids))
                        .dump(-1, ' ', false, Json::error_handler_t::replace));
  return texts;
}

ModelOutline JobModel::outline(DType dtype) const {
  Json saved = config.json();
  (family_of(config).is_wrapper ? saved["text_config"] : saved).erase(embedding_padding_key);
  const ModelConfig own(saved, config.source());
  return adapter_ ? outline_of_adapter(companions_, own, *adapter_, parameters, dtype)
                  : outline_of_model(companions_, own, parameters, dtype);
}

}  // namespace troupe
