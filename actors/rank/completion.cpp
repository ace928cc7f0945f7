#include "actors/rank/completion.hpp"

#include <nlohmann/json.hpp>

#include "io/data/batches/token_store.hpp"
#include "model/generator.hpp"

namespace troupe {

control::Finished complete_rows(const control::Assignment& assignment, const Backend& backend, Axis world,
                                const std::function<void(const control::Report&)>& report) {
  const auto& [max_new_tokens, max_length, stops] = assignment.completing.value();
  const TokenStore store(File::duplicate(assignment.stores.at(0), "the tokenised dataset"));
  const int64_t context = std::min(max_length, assignment.workload.eval_capacity.longest + max_new_tokens);
  const ModelConfig config(Json::parse(assignment.model_config), "config.json");
  Generator generator({.model = assignment.model_folder,
                       .adapter = assignment.adapter_folder,
                       .model_files = assignment.model_files,
                       .adapter_files = assignment.adapter_files,
                       .threads = static_cast<int>(assignment.threads)},
                      context, backend.device, backend.kernels,
                      QuantisationFlags::choosing(scheme_of(config)));
  report(generator.memory());
  for (int64_t row = world.index; row < store.rows(); row += world.size) {
    std::vector<int32_t> prompt(store.size(row).tokens);
    std::vector<int32_t> labels(prompt.size());
    store.read(row, prompt, labels);
    prompt.pop_back();  // See DatasetOptions::ignores_labels.
    const Completion completion{std::min(max_new_tokens, context - std::ssize(prompt)), stops};
    report(control::Completed{row, generator.complete(prompt, completion)});
  }
  return {.exported = true};
}

}  // namespace troupe
