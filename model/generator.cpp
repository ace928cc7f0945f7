#include "model/generator.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.hpp"
#include "model/families/families.hpp"
#include "model/weights/peft.hpp"
#include "model/weights/weight_transfer.hpp"

namespace troupe {
namespace {

// A longer prompt goes through in pieces.
constexpr int64_t most_tokens_at_once = 256;

ModelConfig config_of(const WeightSources& sources) {
  const ModelConfig config = ModelConfig::read(sources.model / "config.json");
  return sources.adapter.empty() ? config : config_under_adapter(config, sources.adapter);
}

Program generation_program(const ModelConfig& config, const std::filesystem::path& adapter_folder,
                           int64_t context) {
  const RecordingOptions options{.purpose = Purpose::generation,
                                 .capacity = {std::min(context, most_tokens_at_once), 1, 1},
                                 .rule = UpdateRule::frozen,
                                 .context = context};
  if (row_needs_of(config).classes > 0)
    config.refuse("model_type", "troupe runs such a model as a classifier, which cannot continue a text");
  std::optional<Adapter> adapter;
  if (!adapter_folder.empty()) adapter = read_adapter(adapter_folder, config).adapter;
  return build_program(make_model(config, adapter, yield_logits), options, Sharding(0, {}, {}));
}

}  // namespace

int32_t sample(std::span<const float> logits, const Sampling& sampling, RandomKey key) {
  if (std::any_of(logits.begin(), logits.end(), [](float logit) { return !std::isfinite(logit); })) {
    throw RunError("the model's logits are not finite; its weights are probably damaged");
  }
  if (sampling.temperature == 0)
    return static_cast<int32_t>(std::max_element(logits.begin(), logits.end()) - logits.begin());

  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  const int64_t kept =
      sampling.top_k > 0 ? std::min<int64_t>(sampling.top_k, std::ssize(ids)) : std::ssize(ids);
  std::partial_sort(ids.begin(), ids.begin() + kept, ids.end(),
                    [&](int32_t a, int32_t b) { return logits[a] > logits[b]; });

  std::vector<double> cumulative(kept);
  for (int64_t i = 0; i < kept; ++i)
    cumulative[i] = std::exp((logits[ids[i]] - logits[ids[0]]) / sampling.temperature);
  std::partial_sum(cumulative.begin(), cumulative.end(), cumulative.begin());
  const auto reaching = [&](double mass) {
    return std::lower_bound(cumulative.begin(), cumulative.end(), mass);
  };
  const double nucleus = *reaching(sampling.top_p * cumulative.back());
  return ids[reaching(key.uniform() * nucleus) - cumulative.begin()];
}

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

Generator::Generator(const WeightSources& sources, int64_t context, Device& device, Kernels& kernels,
                     const QuantisationFlags& quantisation)
    : context_(context),
      config_(with_base_quantisation(config_of(sources), sources, quantisation)),
      program_(generation_program(config_, sources.adapter, context)),
      layout_(program_.tape.capacity),
      arena_(device.allocate(Memory::device, DType::u8, program_.arena.passing, "activations")),
      host_batch_(device.allocate(Memory::host, DType::i32, layout_.elements(), "the prompt")),
      device_batch_(device.allocate(Memory::device, DType::i32, layout_.elements(), "the prompt")),
      logits_(device.allocate(Memory::host, DType::f32, program_.tape.logits->width(), "logits")),
      stream_(device.make_stream("compute")),
      executor_(program_, arena_.view(), device, kernels, *stream_) {
  const Parameters& parameters = program_.tape.parameters;
  StartingWeights weights(config_, parameters, sources);
  weights.check(
      {.vocabulary = vocabulary_size_of(config_) != vocabulary_size_of(config_of({sources.model}))});
  WeightTransfer transfer(parameters, device, *stream_);
  for (int unit = 0; unit < std::ssize(parameters.units); ++unit) {
    const Unit& own = parameters.units[unit];
    const View memory =
        units_.emplace_back(device.allocate(Memory::device, own.kind.storage, own.size, "weights")).view();
    transfer.load(weights, {unit, {0, memory.size()}, memory});
    executor_.set_unit(Lent::weights, unit, memory);
  }
}

MemoryUse Generator::memory() const {
  MemoryUse use{.activations = arena_.view().bytes()};
  for (const Buffer& unit : units_) use.weights += unit.view().bytes();
  return use;
}

std::vector<int32_t> Generator::complete(std::span<const int32_t> prompt, const Completion& completion) {
  TROUPE_ASSERT(!prompt.empty() && std::ssize(prompt) + completion.max_new_tokens <= context_);
  const std::span<const float> logits(logits_.view().as<float>(), logits_.view().size());
  for (const int32_t id : prompt) {
    if (!Range{0, std::ssize(logits)}.contains(id)) {
      throw InputError(
          "the prompt has the id {}, but the model's vocabulary has {}; use the tokenizer that belongs to "
          "the model",
          id, logits.size());
    }
  }
  std::vector<int32_t> sequence(prompt.begin(), prompt.end());
  std::vector<int32_t> ids;
  past_ = 0;
  while (std::ssize(ids) < completion.max_new_tokens) {
    // Once LongRoPE's frequencies switch, the cached keys are out of date.
    if (past_ == program_.tape.rope_switch) past_ = 0;
    while (past_ < std::ssize(sequence)) run(sequence);
    const int32_t id = sample(logits, completion.sampling, completion.key[ids.size()]);
    if (std::find(completion.stop_ids.begin(), completion.stop_ids.end(), id) != completion.stop_ids.end())
      break;
    ids.push_back(id);
    sequence.push_back(id);
    if (completion.on_token) completion.on_token(id);
  }
  return ids;
}

void Generator::run(std::span<const int32_t> sequence) {
  const auto ids = sequence.subspan(past_, std::min(most_tokens_at_once, std::ssize(sequence) - past_));
  const auto tokens = static_cast<int32_t>(ids.size());
  const BatchShape shape{tokens, 1, 1};
  const BatchViews host = layout_.views(host_batch_.view(), shape);
  std::copy(ids.begin(), ids.end(), host.ids.as<int32_t>());
  std::iota(host.positions.as<int32_t>(), host.positions.as<int32_t>() + tokens, static_cast<int32_t>(past_));
  host.offsets.as<int32_t>()[0] = 0;
  host.offsets.as<int32_t>()[1] = tokens;
  host.target_tokens.as<int32_t>()[0] = tokens - 1;
  stream_->copy(host_batch_.view(), device_batch_.view());

  executor_.begin({.shape = shape,
                   .round_totals = {.tokens = std::ssize(sequence), .longest = std::ssize(sequence)},
                   .batch = layout_.views(device_batch_.view(), shape),
                   .past = past_});
  for (int task = 0; task < std::ssize(program_.tape.tasks); ++task) executor_.launch(task);
  stream_->copy(executor_.view_of(reads(program_.tape.logits)), logits_.view());
  stream_->synchronize();
  past_ += tokens;
}

}  // namespace troupe
