#include <spdlog/logger.h>

#include "api/cli/commands.hpp"
#include "api/cli/console.hpp"
#include "core/error.hpp"
#include "io/hub/hub_settings.hpp"
#include "job/output/output_folder.hpp"
#include "job/setup/job_model.hpp"
#include "model/weights/merge.hpp"

namespace troupe {
namespace {

// Says which weights the adapter goes into, as the end of a sentence.
std::string describe_base(const MergeRequest& request, bool asks_for_original) {
  const ModelConfig folder = ModelConfig::read(request.sources.model / "config.json");
  const QuantisationScheme trained = scheme_trained_against(request.sources);
  const QuantisationScheme used = choose_scheme(folder, trained, request.quantisation);
  if (asks_for_original && used.is_of_bitsandbytes()) {
    throw InputError(
        "original_base needs unquantised weights, but {} is stored in {}; name its original with "
        "--model_name_or_path, and pass --allow_other_base",
        request.model_name, used.name());
  }
  const std::string weights =
      used.present() ? ", as decoded from " + used.name() : ", with its original weights";
  if (used == trained) return used.present() ? weights + ", which it was trained against" : "";
  return trained.present() ? fmt::format("{}, although it was trained against {}", weights, trained.name())
                           : weights;
}

}  // namespace

void run_command(const MergeCommand& command, const Environment& environment) {
  const std::optional<DType> dtype = dtype_named(command.save_dtype);
  if (dtype != DType::f32 && dtype != DType::bf16 && dtype != DType::f16)
    throw InputError("save_dtype is '{}'; it takes one of float32, bfloat16, float16", command.save_dtype);
  MergeRequest request{.dtype = *dtype,
                       .allow_other_base = command.allow_other_base,
                       .allow_unused_weights = command.allow_unused_weights,
                       .threads = available_cores()};
  command.quantisation.refuse_idle();
  request.quantisation = command.original_base ? QuantisationFlags::choosing({}) : command.quantisation;
  Console console(environment);
  ModelFinder finder(with_cache_dir(environment, command.cache_dir), environment.temporary_folder(), console);
  const ModelNames names =
      finder.completed({command.model_name_or_path, command.adapter_name_or_path, command.model_revision});
  const std::string& model = names.model;
  const WeightSources& sources = request.sources = finder.find(names);
  request.sources.threads = request.threads;
  request.model_name = model;
  request.tokenizer = tokenizer_folder_of(sources);

  std::error_code ignored;
  for (const std::filesystem::path& source :
       {sources.model, sources.adapter, std::filesystem::path(names.adapter), std::filesystem::path(model)}) {
    if (std::filesystem::equivalent(source, command.output_dir, ignored))
      throw InputError(
          "output_dir {} is one of the two folders to merge, which would be lost; choose another",
          command.output_dir);
  }
  const std::string base = describe_base(request, command.original_base);
  OutputFolder output(command.output_dir, command.overwrite_output_dir);
  merge_adapter(request, output.staging());
  output.publish();
  console.log().info("Merged the adapter into {}{}. The model is in {}", model, base, output.path().string());
}

}  // namespace troupe
