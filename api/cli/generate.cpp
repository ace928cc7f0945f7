#include <fmt/format.h>

#include "api/cli/commands.hpp"
#include "api/cli/console.hpp"
#include "api/cli/json_output.hpp"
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

std::vector<int32_t> encode_turn(const std::string& prompt, const Tokenizer& tokenizer,
                                 const ChatTemplate& chat) {
  if (tokenizer::find_invalid_utf8(prompt) != std::string::npos)
    throw InputError("the prompt '{}' is not valid UTF-8; give it in that encoding",
                     tokenizer::excerpt(prompt));
  const Json messages = Json::array({make_turn("user", prompt)});
  return tokenizer.encode(chat.render({.messages = messages, .add_generation_prompt = true}), false);
}

std::vector<std::vector<int32_t>> encode_prompts(const GenerateCommand& command,
                                                 const std::optional<Tokenizer>& tokenizer,
                                                 const std::optional<ChatTemplate>& chat) {
  if (!tokenizer) return {command.input_ids};
  std::vector<std::vector<int32_t>> prompts;
  for (const std::string& prompt : command.prompts) {
    if (prompts.emplace_back(chat ? encode_turn(prompt, *tokenizer, *chat) : tokenizer->encode(prompt))
            .empty())
      throw InputError("the prompt '{}' has no tokens; give some text to continue", prompt);
  }
  return prompts;
}

}  // namespace

void run_command(const GenerateCommand& command, const Environment& environment) {
  if (command.prompts.empty() == command.input_ids.empty())
    throw InputError("give either --prompt TEXT or --input_ids 1,2,3");
  if (command.chat && command.prompts.empty())
    throw InputError("--chat needs --prompt TEXT, not --input_ids");
  Console console(environment);
  const std::filesystem::path folder =
      find_model(command.model_name_or_path, command.model_revision, environment, console);
  std::optional<Tokenizer> tokenizer;
  if (!command.prompts.empty()) tokenizer.emplace(folder);
  std::optional<ChatTemplate> chat;
  if (command.chat) chat.emplace(folder, tokenizer->special_tokens());
  const std::vector<std::vector<int32_t>> prompts = encode_prompts(command, tokenizer, chat);

  int64_t longest = 0;
  for (const std::vector<int32_t>& prompt : prompts) longest = std::max(longest, std::ssize(prompt));
  CpuDevice device({.threads = available_cores()});
  CpuKernels kernels;
  Generator generator(folder, longest + command.max_new_tokens, device, kernels);
  std::vector<int32_t> stops = stop_ids(folder, tokenizer ? &*tokenizer : nullptr);
  if (const std::optional<int32_t> id = chat ? turn_end_id(*chat, *tokenizer) : std::nullopt)
    stops.push_back(*id);

  Json completions = Json::array();
  for (size_t index = 0; index < prompts.size(); ++index) {
    const auto show = [&](int32_t id) {
      if (command.json) return;
      fmt::print("{}", tokenizer ? tokenizer->decode_continuation({&id, 1}) : fmt::format("{} ", id));
      std::fflush(stdout);
    };
    const std::vector<int32_t> ids = generator.complete(
        prompts[index],
        {command.max_new_tokens, stops, command.sampling, RandomKey(command.seed)[index], show});
    if (!command.json) fmt::print("\n");
    completions.push_back(
        {{"ids", ids}, {"text", tokenizer ? Json(tokenizer->decode_continuation(ids)) : Json()}});
  }
  if (command.json) print_json({{"completions", completions}});
}

}  // namespace troupe
