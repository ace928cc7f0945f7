#include "model/sampling/stop_ids.hpp"

#include "io/tokenizer/tokenizer.hpp"
#include "model/model_config.hpp"

namespace troupe {

std::vector<int32_t> stop_ids(const std::filesystem::path& folder, const Tokenizer* tokenizer) {
  std::vector<int32_t> stops;
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (!std::filesystem::exists(folder / name)) continue;
    const ModelConfig file = ModelConfig::read(folder / name);
    for (const ModelConfig& part : {file, file.section("text_config")}) {
      for (const int64_t id : part.integers("eos_token_id")) stops.push_back(static_cast<int32_t>(id));
    }
  }
  if (tokenizer != nullptr && tokenizer->eos_token()) {
    const std::vector<int32_t> ids = tokenizer->encode(*tokenizer->eos_token(), false);
    if (ids.size() == 1) stops.push_back(ids[0]);
  }
  return stops;
}

}  // namespace troupe
