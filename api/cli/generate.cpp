#include <fmt/format.h>

#include <bit>
#include <utility>

#include "api/cli/commands.hpp"
#include "api/cli/console.hpp"
#include "api/cli/json_output.hpp"
#include "comm/control/packed_json.hpp"
#include "core/cpu/cpu_device.hpp"
#include "core/error.hpp"
#include "io/chat/chat_template.hpp"
#include "io/data/formats/end_tokens.hpp"
#include "io/data/formats/turns.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/unicode.hpp"
#include "job/setup/job_inputs.hpp"
#include "kernels/cpu/cpu_kernels.hpp"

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
  WeightSources sources = finder.find(names);
  sources.threads = available_cores();
  if (!sources.adapter.empty() && !command.allow_other_base) {
    const ModelConfig config =
        config_under_adapter(ModelConfig::read(sources.model / "config.json"), sources.adapter);
    read_adapter(sources.adapter, config).check_base(fingerprint_of(TensorFiles(sources.model)), names.model);
  }
  const std::filesystem::path folder = tokenizer_folder_of(sources);
  std::optional<Tokenizer> tokenizer;
  if (!command.prompts.empty()) tokenizer.emplace(folder);
  std::optional<ChatTemplate> chat;
  if (chats) chat.emplace(folder, tokenizer->special_tokens());
  const std::vector<std::vector<int32_t>> prompts = encode_prompts(command, tokenizer, chat);

  int64_t longest = 0;
  for (const std::vector<int32_t>& prompt : prompts) longest = std::max(longest, std::ssize(prompt));
  CpuDevice device({.threads = available_cores()});
  CpuKernels kernels;
  Generator generator(sources, longest + command.max_new_tokens, device, kernels, command.quantisation);
  std::vector<int32_t> stops = stop_ids(sources.model, tokenizer ? &*tokenizer : nullptr);
  if (!sources.adapter.empty())
    std::ranges::copy(stop_ids(sources.adapter, nullptr), std::back_inserter(stops));
  if (const std::optional<int32_t> id = chat ? turn_end_id(*chat, *tokenizer) : std::nullopt)
    stops.push_back(*id);

  Json completions = Json::array();
  for (size_t index = 0; index < prompts.size(); ++index) {
    std::string unprinted;
    const auto show = [&](int32_t id) {
      if (command.json) return;
      unprinted += tokenizer ? tokenizer->decode_continuation({&id, 1}) : fmt::format("{} ", id);
      fmt::print("{}", take_whole_characters(unprinted));
      std::fflush(stdout);
    };
    const std::vector<int32_t> ids = generator.complete(
        prompts[index],
        {command.max_new_tokens, stops, command.sampling, RandomKey(command.seed)[index], show});
    if (!command.json) fmt::print("{}\n", as_utf8(unprinted));
    completions.push_back(
        {{"ids", ids}, {"text", tokenizer ? Json(tokenizer->decode_continuation(ids)) : Json()}});
  }
  if (command.json) print_json({{"completions", completions}});
}

}  // namespace troupe
