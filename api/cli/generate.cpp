#include <fmt/format.h>

#include <bit>
#include <utility>

#include "api/cli/commands.hpp"
#include "api/cli/complete_prompts.hpp"
#include "api/cli/console.hpp"
#include "api/cli/json_output.hpp"
#include "comm/control/packed_json.hpp"
#include "core/error.hpp"
#include "io/chat/chat_template.hpp"
#include "io/data/formats/end_tokens.hpp"
#include "io/data/formats/turns.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/unicode.hpp"
#include "job/setup/job_inputs.hpp"
#include "model/families/families.hpp"
#include "model/sampling/stop_ids.hpp"

namespace troupe {
namespace {

std::vector<int32_t> encode_turn(const std::string& system, const std::string& prompt,
                                 const Tokenizer& tokenizer, const ChatTemplate& chat) {
  Json messages = Json::array();
  for (const auto& [role, text] : {std::pair{"system", system}, {"user", prompt}}) {
    if (tokenizer::find_invalid_utf8(text) != std::string::npos)
      throw InputError("the prompt '{}' is not valid UTF-8; give it in that encoding",
                       tokenizer::excerpt(text));
    if (!text.empty() || role == std::string_view("user")) messages.push_back(make_turn(role, text));
  }
  return tokenizer.encode(chat.render({.messages = messages, .add_generation_prompt = true}), false);
}

// A token may end within a character. Takes from `bytes` all that later tokens cannot complete.
std::string take_whole_characters(std::string& bytes) {
  size_t end = bytes.size();
  for (size_t back = 1; back <= std::min<size_t>(3, bytes.size()); ++back) {
    if (std::countl_one(static_cast<unsigned char>(bytes[bytes.size() - back])) == 1) continue;
    if (std::cmp_greater(std::countl_one(static_cast<unsigned char>(bytes[bytes.size() - back])), back))
      end -= back;
    break;
  }
  const std::string whole = as_utf8(bytes.substr(0, end));
  bytes.erase(0, end);
  return whole;
}

std::vector<std::vector<int32_t>> encode_prompts(const GenerateCommand& command,
                                                 const std::optional<Tokenizer>& tokenizer,
                                                 const std::optional<ChatTemplate>& chat) {
  if (!tokenizer) return {command.input_ids};
  std::vector<std::vector<int32_t>> prompts;
  for (const std::string& prompt : command.prompts) {
    if (prompts
            .emplace_back(chat ? encode_turn(command.system_prompt, prompt, *tokenizer, *chat)
                               : tokenizer->encode(prompt))
            .empty())
      throw InputError("the prompt '{}' has no tokens; give some text to continue", prompt);
  }
  return prompts;
}

void check_prompts(const std::vector<std::vector<int32_t>>& prompts, int64_t max_new_tokens,
                   const ModelConfig& config) {
  const RowNeeds needs = row_needs_of(config);
  if (needs.classes > 0)
    config.refuse("model_type", "troupe runs such a model as a classifier, which cannot continue a text");
  for (const std::vector<int32_t>& prompt : prompts) {
    if (const int32_t id = std::ranges::max(prompt); id >= vocabulary_size_of(config)) {
      throw InputError(
          "the prompt has the id {}, but the model's vocabulary has {}; use the tokenizer that belongs to "
          "the model",
          id, vocabulary_size_of(config));
    }
    if (needs.positions > 0 && std::ssize(prompt) + max_new_tokens > needs.positions) {
      throw InputError(
          "the prompt and max_new_tokens come to {} tokens, but the model has {} positions; shorten one of "
          "them",
          std::ssize(prompt) + max_new_tokens, needs.positions);
    }
  }
}

std::map<std::string, std::string> settings_of(const GenerateCommand& command, const WeightSources& sources) {
  const auto text = [](const auto& value) { return fmt::format("{}", value); };
  std::map<std::string, std::string> settings{
      {"model_name_or_path", sources.model},
      {"allow_unused_weights", "true"},
      {"num_processes", text(command.tensor_parallel_size)},
      {"tensor_parallel_size", text(command.tensor_parallel_size)},
      {"temperature", text(command.sampling.top_p > 0 ? command.sampling.temperature : 0)},
      {"top_k", text(command.sampling.top_k)},
      {"seed", text(static_cast<uint32_t>(command.seed ^ command.seed >> 32))}};
  if (command.sampling.top_p > 0) settings["top_p"] = text(command.sampling.top_p);
  if (command.use_cpu) settings["use_cpu"] = "true";
  if (!sources.adapter.empty())
    settings.insert({{"adapter_name_or_path", sources.adapter}, {"allow_other_base", "true"}});
  const auto add = [&](const char* name, const auto& flag) {
    if (flag) settings[name] = text(*flag);
  };
  add("load_in_4bit", command.quantisation.load_in_4bit);
  add("load_in_8bit", command.quantisation.load_in_8bit);
  add("bnb_4bit_quant_type", command.quantisation.bnb_4bit_quant_type);
  add("use_bnb_nested_quant", command.quantisation.use_bnb_nested_quant);
  return settings;
}

// All completions grow at once. Each is printed as it comes, once those before it are whole.
class CompletionPrinter {
 public:
  explicit CompletionPrinter(const std::optional<Tokenizer>& tokenizer) : tokenizer_(tokenizer) {}

  void add(int64_t row, std::span<const int32_t> ids, bool is_whole) {
    for (const int32_t id : ids)
      unprinted_[row].bytes +=
          tokenizer_ ? tokenizer_->decode_continuation({&id, 1}) : fmt::format("{} ", id);
    unprinted_[row].is_whole = is_whole;
    for (; unprinted_[row_].is_whole; unprinted_.erase(row_++))
      fmt::print("{}\n", as_utf8(unprinted_[row_].bytes));
    fmt::print("{}", take_whole_characters(unprinted_[row_].bytes));
    if (std::fflush(stdout) != 0) throw RunError("cannot write to standard output: {}", system_reason());
  }

 private:
  struct Text {
    std::string bytes;
    bool is_whole = false;
  };

  const std::optional<Tokenizer>& tokenizer_;
  std::map<int64_t, Text> unprinted_;
  int64_t row_ = 0;
};

}  // namespace

void run_command(const GenerateCommand& command, const Environment& environment) {
  if (command.prompts.empty() == command.input_ids.empty())
    throw InputError("give either --prompt TEXT or --input_ids 1,2,3");
  const bool chats = command.chat || !command.system_prompt.empty();
  if (chats && command.prompts.empty()) throw InputError("--chat needs --prompt TEXT, not --input_ids");
  command.quantisation.refuse_idle();
  Console console(environment);
  ModelFinder finder(environment, environment.temporary_folder(), console);
  const ModelNames names =
      finder.completed({command.model_name_or_path, command.adapter_name_or_path, command.model_revision});
  const WeightSources sources = finder.find(names);
  ModelConfig config = ModelConfig::read(sources.model / "config.json");
  if (!sources.adapter.empty()) {
    config = config_under_adapter(config, sources.adapter);
    if (!command.allow_other_base)
      read_adapter(sources.adapter, config)
          .check_base(fingerprint_of(TensorFiles(sources.model)), names.model);
  }
  const std::filesystem::path folder = tokenizer_folder_of(sources);
  std::optional<Tokenizer> tokenizer;
  if (!command.prompts.empty()) tokenizer.emplace(folder);
  std::optional<ChatTemplate> chat;
  if (chats) chat.emplace(folder, tokenizer->special_tokens());
  const std::vector<std::vector<int32_t>> prompts = encode_prompts(command, tokenizer, chat);
  check_prompts(prompts, command.max_new_tokens, config);

  std::vector<int32_t> stops = stop_ids(sources.model, tokenizer ? &*tokenizer : nullptr);
  if (!sources.adapter.empty())
    std::ranges::copy(stop_ids(sources.adapter, nullptr), std::back_inserter(stops));
  if (const std::optional<int32_t> id = chat ? turn_end_id(*chat, *tokenizer) : std::nullopt)
    stops.push_back(*id);

  CompletionPrinter printer(tokenizer);
  const auto show = [&](int64_t row, std::span<const int32_t> ids, bool is_whole) {
    if (!command.json) printer.add(row, ids, is_whole);
  };
  Json completions = Json::array();
  for (const std::vector<int32_t>& ids : complete_prompts(settings_of(command, sources), prompts, stops,
                                                          command.max_new_tokens, environment, show)) {
    completions.push_back(
        {{"ids", ids}, {"text", tokenizer ? Json(tokenizer->decode_continuation(ids)) : Json()}});
  }
  if (command.json) print_json({{"completions", completions}});
}

}  // namespace troupe
