#include "api/cli/generate.hpp"

#include <fmt/format.h>

#include "actors/service/job_inputs.hpp"
#include "api/cli/console.hpp"
#include "api/cli/json_output.hpp"
#include "core/cpu/cpu_device.hpp"
#include "core/error.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "kernels/cpu/cpu_kernels.hpp"

namespace troupe {
namespace {

std::vector<std::vector<int32_t>> encode_prompts(const GenerateCommand& command,
                                                 const std::optional<Tokenizer>& tokenizer) {
  if (!tokenizer) return {command.input_ids};
  std::vector<std::vector<int32_t>> prompts;
  for (const std::string& prompt : command.prompts) {
    if (prompts.emplace_back(tokenizer->encode(prompt)).empty())
      throw InputError("the prompt '{}' has no tokens; give some text to continue", prompt);
  }
  return prompts;
}

}  // namespace

void run_command(const GenerateCommand& command, const Environment& environment) {
  if (command.prompts.empty() == command.input_ids.empty())
    throw InputError("give either --prompt TEXT or --input_ids 1,2,3");
  Console console("info", true);
  const std::filesystem::path folder =
      find_model(command.model_name_or_path, command.model_revision, environment, console);
  std::optional<Tokenizer> tokenizer;
  if (!command.prompts.empty()) tokenizer.emplace(folder);
  const std::vector<std::vector<int32_t>> prompts = encode_prompts(command, tokenizer);

  int64_t longest = 0;
  for (const std::vector<int32_t>& prompt : prompts) longest = std::max(longest, std::ssize(prompt));
  CpuDevice device({.threads = available_cores()});
  CpuKernels kernels;
  Generator generator(folder, longest + command.max_new_tokens, device, kernels);
  const std::vector<int32_t> stops = stop_ids(folder, tokenizer ? &*tokenizer : nullptr);

  Json completions = Json::array();
  for (size_t index = 0; index < prompts.size(); ++index) {
    const auto show = [&](int32_t id) {
      if (command.json) return;
      fmt::print("{}", tokenizer ? tokenizer->decode({&id, 1}) : fmt::format("{} ", id));
      std::fflush(stdout);
    };
    const std::vector<int32_t> ids = generator.complete(
        prompts[index],
        {command.max_new_tokens, stops, command.sampling, RandomKey(command.seed)[index], show});
    if (!command.json) fmt::print("\n");
    completions.push_back({{"ids", ids}, {"text", tokenizer ? Json(tokenizer->decode(ids)) : Json()}});
  }
  if (command.json) print_json({{"completions", completions}});
}

}  // namespace troupe
