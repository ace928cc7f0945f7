#include "job/rewards/reward_model.hpp"

#include <spdlog/logger.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "io/chat/chat_template.hpp"
#include "io/chat/template_files.hpp"
#include "io/data/formats/turns.hpp"
#include "io/hub/hub_settings.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "job/rewards/job_rewards.hpp"
#include "job/rewards/reward_process.hpp"
#include "job/rewards/scorer.hpp"
#include "job/setup/job_model.hpp"
#include "model/families/families.hpp"
#include "model/plan/rank_plan.hpp"
#include "model/weights/base_quantisation.hpp"

namespace troupe {
namespace {

// An elastic job may lose any GPU but its first.
std::optional<RewardGpu> reward_gpu_of(const JobSetup& setup) {
  if (!setup.settings.is_elastic()) return gpu_for_reward_model(setup.visible_gpus, setup.ranks_on_host());
  std::optional<RewardGpu> first = gpu_for_reward_model(setup.visible_gpus, 0);
  if (first) first->is_shared = true;
  return first;
}

// Throws InputError unless it gives one score for a text.
struct FoundRewardModel {
  FoundRewardModel(const Settings& settings, const JobRequest& request, const std::filesystem::path& scratch,
                   JobObserver& observer, Need need)
      : finder(with_cache_dir(request.environment, settings.cache_dir), scratch, observer, request.stop),
        sources(find(settings.reward_model_name_or_path, observer, need)),
        config(ModelConfig::read(sources.model / "config.json")) {
    if (!sources.adapter.empty()) config = config_under_adapter(config, sources.adapter);
    config = with_base_quantisation(config, sources, {}, need == Need::everything);
    const int64_t classes = row_needs_of(config).classes;
    if (classes == 0)
      throw InputError("it is a language model, with no score; train one with `troupe reward`");
    if (classes > 1) throw InputError("it has {} labels; use a model with one", classes);
  }

  WeightSources find(const std::string& name, JobObserver& observer, Need need) {
    const ModelNames names = finder.completed({name});
    if (!names.adapter.empty()) observer.on_reaching(names.model);
    return finder.find(names, need);
  }

  ModelFinder finder;
  WeightSources sources;
  ModelConfig config;
};

// The tokens of a pass. A longer text makes the scorer plan again.
int64_t reward_pass_tokens(const Settings& settings) {
  constexpr int64_t usual_prompt = 1536;
  return settings.max_prompt_length.value_or(usual_prompt) + settings.max_completion_length;
}

// As TRL logs it: the last part of the path.
std::string reward_model_name(const std::string& name_or_path) {
  const std::filesystem::path path = std::filesystem::absolute(name_or_path).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename();
}

class RewardModel final : public RewardSource {
 public:
  RewardModel(const JobSetup& setup, const JobRequest& request, const std::filesystem::path& scratch,
              JobObserver& observer)
      : name_(reward_model_name(setup.settings.reward_model_name_or_path)),
        timeout_(setup.settings.reward_timeout),
        longest_completion_(setup.settings.max_completion_length),
        program_(request.worker_program),
        environment_(request.environment),
        held_(request.held_by_ranks),
        log_(observer.log()),
        found_(setup.settings, request, scratch, observer, Need::everything),
        tokenizer_(tokenizer_folder_of(found_.sources)),
        positions_(positions_of(found_.config)),
        vocabulary_(vocabulary_size_of(found_.config)) {
    const std::optional<RewardGpu> gpu = reward_gpu_of(setup);
    const int64_t threads = setup.settings.cpu_threads.value_or(0) * setup.ranks_on_host();
    Json settings = Json::object();
    for (const auto& [name, value] : setup.given) settings[name] = value.text;
    assignment_ = {{"settings", std::move(settings)},
                   {"config", config_with_padding().json()},
                   {"model", found_.sources.model.string()},
                   {"adapter", found_.sources.adapter.string()},
                   {"gpu", gpu ? Json(gpu->index) : Json()},
                   {"threads", threads > 0 ? threads : available_cores()},
                   {"tokens", reward_pass_tokens(setup.settings)}};
    start(request.stop);
    log_.info("Reward: the model {}, on {}", name_,
              gpu ? fmt::format("GPU {}{}", gpu->index, gpu->is_shared ? " beside a rank" : "") : "the CPU");
  }

  std::vector<std::string> names() const override { return {name_}; }

  void check(const std::string& row) override {
    try {
      const int64_t tokens = std::ssize(encode({row, {}, "."}));
      if (tokens + longest_completion_ <= positions_ + 1) return;
      throw RunError(
          "the longest prompt has {} of its tokens and max_completion_length is {}, but it has {} positions; "
          "lower that, or leave out long prompts",
          tokens - 1, longest_completion_, positions_);
    } catch (const std::runtime_error& error) {
      throw InputError("the reward model {} cannot score these rows: {}", name_, error.what());
    }
  }

  RewardAnswer score(const RewardQuery& query, const std::stop_token& stop) override {
    try {
      Json texts = Json::array();
      for (const RewardQuery::Completion& completion : query.completions) texts.push_back(encode(completion));
      if (!process_) start(stop);
      const Json reply = call({{"texts", std::move(texts)}}, deadline_after(timeout_), stop);
      RewardAnswer answer{.rewards = {{}}};
      for (const Json& score : reply.at("scores")) {
        if (!score.is_number())
          throw RunError("a score is not finite; check its weights, and use bf16 or fp32 rather than fp16");
        answer.rewards[0].push_back(score.get<double>());
      }
      return answer;
    } catch (const std::runtime_error& error) {
      throw RunError("the reward model {}: {}", name_, error.what());
    }
  }

 private:
  // As in TRL, the score is read before the tokenizer's padding, which is its EOS if it has none.
  ModelConfig config_with_padding() const {
    if (!row_needs_of(found_.config).rows.scores_last_token) return found_.config;
    const std::map<std::string, std::string> tokens = tokenizer_.special_tokens();
    for (const char* name : {"pad_token", "eos_token"}) {
      const int32_t id = tokens.contains(name) ? tokenizer_.id_of(tokens.at(name)).value_or(-1) : -1;
      if (id < 0) continue;
      return id < vocabulary_ ? with_language(found_.config, {{"pad_token_id", id}}) : found_.config;
    }
    return found_.config;
  }

  std::vector<int32_t> encode(const RewardQuery::Completion& completion) {
    Json prompt = Json::parse(completion.row).at("prompt");
    std::string text = as_utf8(completion.text);
    if (prompt.is_array()) {
      if (!chat_ && !chat::has_template(tokenizer_folder_of(found_.sources)))
        throw RunError(
            "the prompts are chats, and it has no chat template; put a chat_template.jinja in its folder, or "
            "give the prompts as text");
      if (!chat_) chat_.emplace(tokenizer_folder_of(found_.sources), tokenizer_.special_tokens());
      prompt.push_back(make_turn("assistant", text));
      text = chat_->render({.messages = prompt});
    } else {
      text = prompt.get<std::string>() + text;
    }
    std::vector<int32_t> ids = tokenizer_.encode(text, false);
    if (ids.empty()) throw RunError("a prompt and its completion have no tokens; leave out empty prompts");
    if (std::ssize(ids) > positions_) {
      throw RunError(
          "a prompt and its completion have {} tokens, but the model has {} positions; lower "
          "max_completion_length, or leave out long prompts",
          ids.size(), positions_);
    }
    if (const int32_t id = std::ranges::max(ids); id >= vocabulary_) {
      throw RunError(
          "its tokenizer gives the id {}, but its vocabulary has {}; put the model's own beside it", id,
          vocabulary_);
    }
    return ids;
  }

  void start(const std::stop_token& stop) {
    process_.emplace(std::vector<std::string>{program_, "score"}, environment_, held_,
                     std::filesystem::path(), log_);
    call(assignment_, Deadline::max(), stop);
  }

  Json call(const Json& request, Deadline deadline, const std::stop_token& stop) {
    try {
      process_->ask(request);
      std::optional<Json> reply = process_->receive(deadline, stop);
      if (const std::optional<std::string> end = process_->end(); end && !reply)
        throw RunError("its process {}", *end);
      if (!reply) throw RunError("it took more than {} seconds; raise reward_timeout", timeout_);
      if (reply->contains("error")) throw RunError("{}", reply->at("error").get<std::string>());
      process_->set_idle();
      return std::move(*reply);
    } catch (...) {
      process_.reset();
      throw;
    }
  }

  const std::string name_;
  const int64_t timeout_;
  const int64_t longest_completion_;
  const std::filesystem::path program_;
  const Environment environment_;
  const std::vector<int> held_;
  spdlog::logger& log_;
  const FoundRewardModel found_;
  const Tokenizer tokenizer_;
  const int64_t positions_;
  const int64_t vocabulary_;
  std::optional<ChatTemplate> chat_;
  Json assignment_;
  std::optional<RewardProcess> process_;
};

[[noreturn]] void refuse_reward_model(const Settings& settings, const std::runtime_error& error) {
  throw InputError("reward_model_name_or_path {}: {}", settings.reward_model_name_or_path, error.what());
}

}  // namespace

std::optional<RewardGpu> gpu_for_reward_model(std::span<const Gpu> visible, int64_t ranks) {
  std::optional<RewardGpu> chosen;
  for (int index = 0; index < std::ssize(visible) && ranks >= 0; ++index) {
    if (!visible[index].id.empty()) chosen = RewardGpu{index, ranks-- > 0};
  }
  return chosen;
}

std::unique_ptr<RewardSource> start_reward_model(const JobSetup& setup, const JobRequest& request,
                                                 const std::filesystem::path& scratch,
                                                 JobObserver& observer) {
  try {
    return std::make_unique<RewardModel>(setup, request, scratch, observer);
  } catch (const std::runtime_error& error) {
    refuse_reward_model(setup.settings, error);
  }
}

int64_t reward_model_bytes(const JobSetup& setup, const JobRequest& request,
                           const std::filesystem::path& scratch, JobObserver& observer) {
  const Settings& settings = setup.settings;
  const std::optional<RewardGpu> gpu = reward_gpu_of(setup);
  if (settings.reward_model_name_or_path.empty() || (gpu && !gpu->is_shared)) return 0;
  try {
    const FoundRewardModel found(settings, request, scratch, observer, Need::shapes);
    const Program program =
        scoring_program(found.config, found.sources.adapter, settings.dtype(), reward_pass_tokens(settings));
    // Its process has a CUDA context of its own.
    constexpr int64_t context_bytes = 768 << 20;
    return resident_memory(program.tape.parameters.units, Sharding(0, {}, {})).weights +
           program.arena.passing + program.arena.lasting +
           (gpu ? context_bytes + gpu_choices_of(settings).fixed_memory() : 0);
  } catch (const InputError& error) {
    refuse_reward_model(settings, error);
  }
}

}  // namespace troupe
