#include "job/rewards/scorer.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "core/error.hpp"
#include "model/families/families.hpp"
#include "model/weights/peft.hpp"
#include "model/weights/weight_transfer.hpp"

namespace troupe {
namespace {

constexpr int64_t most_texts_in_pass = 64;

void write_scored_texts(const BatchViews& batch, std::span<const std::vector<int32_t>> texts,
                        const RowRules& rules) {
  int32_t first = 0;
  for (size_t text = 0; text < texts.size(); ++text) {
    const std::vector<int32_t>& ids = texts[text];
    std::ranges::copy(ids, batch.ids.as<int32_t>() + first);
    const auto padding = static_cast<int32_t>(rules.padding_id.value_or(-1));
    int32_t* positions = batch.positions.as<int32_t>() + first;
    int32_t scored = 0;
    for (int32_t index = 0, counted = padding; index < std::ssize(ids); ++index) {
      const bool is_padding = ids[index] == padding;
      positions[index] = !rules.positions_skip_padding ? index : is_padding ? padding : ++counted;
      if (rules.scores_last_token && !is_padding) scored = index;
    }
    batch.target_tokens.as<int32_t>()[text] = first + scored;
    first += static_cast<int32_t>(ids.size());
    batch.offsets.as<int32_t>()[text + 1] = first;
  }
}

BatchShape with_scored_text(BatchShape shape, int64_t tokens) {
  shape.tokens += tokens;
  shape.targets = ++shape.documents;
  shape.longest = std::max(shape.longest, tokens);
  return shape;
}

}  // namespace

int64_t positions_of(const ModelConfig& config) {
  const int64_t learned = row_needs_of(config).positions;
  return learned > 0 ? learned : context_in(config).value_or(std::numeric_limits<int32_t>::max());
}

Program scoring_program(const ModelConfig& config, const std::filesystem::path& adapter_folder, DType dtype,
                        int64_t tokens) {
  std::optional<Adapter> adapter;
  if (!adapter_folder.empty()) adapter = read_adapter(adapter_folder, config).adapter;
  const int64_t texts = std::min(tokens, most_texts_in_pass);
  return build_program(make_model(config, adapter, yield_scores),
                       {.purpose = Purpose::evaluation,
                        .capacity = {tokens, texts, texts, std::min(tokens, positions_of(config))},
                        .dtype = dtype,
                        .rule = UpdateRule::frozen},
                       Sharding(0, {}, {}));
}

Scorer::Workspace::Workspace(Program built, Device& device, Kernels& kernels, Stream& stream)
    : program(std::move(built)),
      layout(program.tape.capacity),
      arena(device.allocate(Memory::device, DType::u8, program.arena.passing, "activations")),
      host_batch(device.allocate(Memory::host, DType::i32, layout.elements(), "a batch")),
      device_batch(device.allocate(Memory::device, DType::i32, layout.elements(), "a batch")),
      tallies(device.allocate(Memory::device, DType::f64, program.tape.tally_totals().size(), "tallies")),
      executor(program, arena.view(), device, kernels, stream) {
  scores = device.allocate(Memory::host, executor.view_of(reads(program.tape.logits)).dtype,
                           program.tape.capacity.targets, "scores");
  stream.zero(tallies.view());
  for_each_largest_call(program.tape, [&](const KernelCall& call) { kernels.prepare(stream, call); });
}

Scorer::Scorer(ModelConfig config, WeightSources sources, const Settings& settings, int64_t pass_tokens,
               Device& device, Kernels& kernels)
    : config_(std::move(config)),
      sources_(std::move(sources)),
      dtype_(settings.dtype()),
      device_(device),
      kernels_(kernels),
      stream_(device.make_stream("compute")) {
  plan_for(pass_tokens);
  load(settings);
}

void Scorer::plan_for(int64_t tokens) {
  stream_->synchronize();
  workspace_.emplace(scoring_program(config_, sources_.adapter, dtype_, tokens), device_, kernels_, *stream_);
  stream_->synchronize();
}

void Scorer::load(const Settings& settings) {
  const Parameters& parameters = workspace_->program.tape.parameters;
  const ModelConfig stored = ModelConfig::read(sources_.model / "config.json");
  StartingWeights weights(config_, parameters, sources_);
  const auto [fresh, unused] =
      weights.check({.vocabulary = vocabulary_size_of(config_) != vocabulary_size_of(stored)});
  if (!fresh.empty())
    throw InputError("it has no {}, so its scores would be random; train it with `troupe reward`", fresh[0]);
  if (!unused.empty() && !settings.allow_unused_weights) refuse_unused(unused, stored, sources_.model);
  if (!sources_.adapter.empty() && !settings.allow_other_base)
    read_adapter(sources_.adapter, config_)
        .check_base(fingerprint_of(TensorFiles(sources_.model)), sources_.model);
  WeightTransfer transfer(parameters, device_, *stream_);
  for (int index = 0; index < std::ssize(parameters.units); ++index) {
    const Unit& unit = parameters.units[index];
    const View memory =
        units_.emplace_back(device_.allocate(Memory::device, unit.kind.storage, unit.size, "weights")).view();
    transfer.load(weights, {index, {0, memory.size()}, memory});
  }
}

std::vector<float> Scorer::score(std::span<const std::vector<int32_t>> texts) {
  BatchShape totals;
  for (const std::vector<int32_t>& ids : texts) totals = with_scored_text(totals, std::ssize(ids));
  if (totals.longest > workspace_->program.tape.capacity.tokens)
    plan_for(round_up(totals.longest, int64_t{512}));
  const BatchShape& capacity = workspace_->program.tape.capacity;
  std::vector<float> scores(texts.size());
  for (size_t first = 0, end = 0; first < texts.size(); first = end) {
    BatchShape shape;
    while (end < texts.size() && shape.documents < capacity.documents &&
           shape.tokens + std::ssize(texts[end]) <= capacity.tokens)
      shape = with_scored_text(shape, std::ssize(texts[end++]));
    shape.widest = shape.tokens;
    run(texts.subspan(first, end - first), shape, totals, &scores[first]);
  }
  return scores;
}

void Scorer::run(std::span<const std::vector<int32_t>> texts, const BatchShape& shape,
                 const BatchShape& totals, float* scores) {
  Workspace& space = *workspace_;
  const Tape& tape = space.program.tape;
  const View block = space.host_batch.view();
  std::memset(block.data, 0, block.bytes());
  write_scored_texts(space.layout.views(block, shape), texts, tape.needs.rows);
  stream_->copy(block, space.device_batch.view());

  for (int unit = 0; unit < std::ssize(units_); ++unit)
    space.executor.set_unit(Lent::weights, unit, units_[unit].view());
  space.executor.begin({.shape = shape,
                        .round_totals = totals,
                        .batch = space.layout.views(space.device_batch.view(), shape),
                        .tallies = space.tallies.view()});
  for (int task = 0; task < std::ssize(tape.tasks); ++task) space.executor.launch(task);
  const View found = space.executor.view_of(reads(tape.logits));
  stream_->copy(found, space.scores.view().reshaped(found.rows, found.cols));
  stream_->synchronize();
  convert(space.scores.view().data, found.dtype, scores, DType::f32, shape.documents);
}

}  // namespace troupe
