#include "api/cli/merge.hpp"

#include <spdlog/logger.h>

#include "actors/service/job_model.hpp"
#include "actors/service/output_folder.hpp"
#include "api/cli/console.hpp"
#include "core/error.hpp"
#include "model/merge.hpp"

namespace troupe {

void run_command(const MergeCommand& command, const Environment& environment) {
  MergeRequest request{.threads = available_cores()};
  if (!command.save_dtype.empty()) {
    request.dtype = dtype_named(command.save_dtype);
    if (request.dtype != DType::f32 && request.dtype != DType::bf16 && request.dtype != DType::f16)
      throw InputError("save_dtype is '{}'; it takes one of float32, bfloat16, float16", command.save_dtype);
  }
  Console console(environment);
  WeightSources& sources = request.sources;
  sources.adapter = find_adapter(command.adapter_name_or_path, environment, console);
  std::string model = command.model_name_or_path;
  if (model.empty()) {
    const ModelConfig config = ModelConfig::read(sources.adapter / adapter_config_name);
    model = config.text("base_model_name_or_path", "");
    if (model.empty())
      config.refuse("base_model_name_or_path", "name the adapter's model with --model_name_or_path");
  }
  sources.model = find_model(model, command.model_revision, environment, console);
  request.tokenizer = tokenizer_folder_of(sources);

  std::error_code ignored;
  for (const std::filesystem::path& source : {sources.model, sources.adapter}) {
    if (std::filesystem::equivalent(source, command.output_dir, ignored))
      throw InputError(
          "output_dir {} is one of the two folders to merge, which would be lost; choose another",
          command.output_dir);
  }
  OutputFolder output(command.output_dir, command.overwrite_output_dir);
  merge_adapter(request, output.staging());
  output.publish();
  console.log().info("Merged the adapter into {}. The model is in {}", model, output.path().string());
}

}  // namespace troupe
