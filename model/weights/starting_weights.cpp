#include "model/weights/starting_weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/random.hpp"
#include "io/checksum.hpp"
#include "model/plan/adapter.hpp"

namespace troupe {
namespace {

using Role = Parameter::Role;

View view_of(std::vector<float>& values) {
  return View::vector(values.data(), DType::f32, std::ssize(values));
}

std::vector<float> read_box(const TensorFiles& files, const std::string& name, const Box& box) {
  std::vector<float> values(box.size());
  files.read(name, box, view_of(values));
  return values;
}

// A model saved without its head lacks the first part of each name, and old BERT files name a norm's weights
// as TensorFlow did.
std::vector<std::string> spellings_of(const std::string& name) {
  std::vector<std::string> spellings{name};
  if (name.ends_with("LayerNorm.weight")) spellings.push_back(module_of(name) + ".gamma");
  if (name.ends_with("LayerNorm.bias")) spellings.push_back(module_of(name) + ".beta");
  if (std::ranges::count(name, '.') < 2) return spellings;
  for (const std::string& whole : std::vector(spellings))
    spellings.push_back(whole.substr(whole.find('.') + 1));
  return spellings;
}

// What the config determines, and the heads that BERT and DistilBERT were pre-trained with.
bool is_expected_surplus(const std::string& name) {
  const auto ends = {"rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias", "embeddings.position_ids"};
  return std::ranges::any_of(ends, [&](const char* end) { return name.ends_with(end); }) ||
         name.starts_with("cls.") || name.starts_with("vocab_");
}

}  // namespace

void draw_weights(Role role, const TensorInfo& tensor, const Box& box, double deviation, int64_t seed,
                  View values) {
  const std::string_view name = plain_name(tensor.name);
  const RandomKey key = RandomKey(seed)[checksum_of(std::as_bytes(std::span(name)))];
  const auto draw = [&](RandomKey element) -> double {
    if (role == Role::norm) return 1;
    if (role == Role::bias || role == Role::lora_b) return 0;
    if (role == Role::lora_a) return (2 * element.uniform() - 1) / std::sqrt(tensor.shape[1]);
    return deviation * element.normal();
  };
  std::vector<float> drawn;
  drawn.reserve(box.size());
  for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
    for (int64_t col = box.cols.begin; col < box.cols.end; ++col)
      drawn.push_back(static_cast<float>(draw(key[row][col])));
  }
  convert(drawn.data(), DType::f32, values.data, values.dtype, box.size());
}

std::string fingerprint_of(const TensorFiles& files,
                           const std::function<void(int64_t, int64_t)>& on_progress) {
  std::vector<const TensorInfo*> tensors;
  int64_t total = 0;
  for (const std::string& name : files.names()) {
    try {
      if (is_expected_surplus(name) || files.info(name).shape.size() > 2) continue;
      total += tensors.emplace_back(&files.info(name))->bytes();
    } catch (const InputError&) {
      continue;  // No model can read a tensor of that type.
    }
  }
  std::vector<uint64_t> checksums;
  std::optional<uint64_t> of_head;
  std::vector<float> values;
  int64_t done = 0;
  for (const TensorInfo* tensor : tensors) {
    uint64_t checksum = 0;
    for (const Box& block : row_blocks(*tensor)) {
      values.resize(block.size());
      files.read(tensor->name, block, view_of(values));
      checksum = checksum_of(view_of(values), checksum);
      done += block.size() * size_of(tensor->dtype);
      if (on_progress) on_progress(done, total);
    }
    tensor->name == "lm_head.weight" ? void(of_head = checksum) : checksums.push_back(checksum);
  }
  // A file may or may not spell out a tied head.
  if (of_head && std::ranges::count(checksums, *of_head) == 0) checksums.push_back(*of_head);
  return checksum_text(checksum_of(std::as_bytes(std::span(checksums))));
}

bool StartingWeights::Origin::is_resized() const {
  if (files == nullptr || parameter->role != Role::vocabulary) return false;
  const std::vector<int64_t>& shape = stored().shape;
  return shape.size() == 2 && shape[0] > 0 && shape[0] != tensor->shape[0] && shape[1] == tensor->shape[1];
}

StartingWeights::StartingWeights(const ModelConfig& config, const Parameters& parameters,
                                 const WeightSources& sources)
    : sources_(sources),
      deviation_(config.number("initializer_range", 0.02)),
      model_(sources.model, sources.model_files) {
  if (!sources.adapter.empty()) adapter_.emplace(sources.adapter, sources.adapter_files);
  for (const Parameter& parameter : parameters.all) {
    for (const Piece& piece : parameter.pieces)
      origins_.emplace(piece.tensor.name, find(parameter, piece.tensor));
  }
}

StartingWeights::Origin StartingWeights::find(const Parameter& parameter, const TensorInfo& tensor) const {
  const std::string own(plain_name(tensor.name));
  if (sources_.new_head && module_of(own) == "classifier") return {&parameter, &tensor};
  if (adapter_ && adapter_->contains(tensor.name)) return {&parameter, &tensor, &*adapter_, tensor.name};
  for (const std::string& name : spellings_of(parameter.copy_of.empty() ? own : parameter.copy_of)) {
    if (model_.contains(name)) return {&parameter, &tensor, &model_, name};
  }
  return {&parameter, &tensor};
}

StartingWeights::Findings StartingWeights::check(Leeway leeway) const {
  Findings findings{.unused = model_.names()};
  for (const auto& [name, origin] : origins_) {
    const Parameter& parameter = *origin.parameter;
    for (const std::string& spelling : spellings_of(std::string(plain_name(name))))
      std::erase(findings.unused, spelling);
    if (origin.fits() || (leeway.vocabulary && origin.is_resized())) continue;
    if (parameter.optional && (origin.files == nullptr || leeway.head)) {
      findings.fresh.emplace_back(plain_name(name));
    } else if (origin.files != nullptr) {
      const bool in_model = origin.files == &model_;
      throw InputError("{}: {} has the shape [{}], but {} makes it [{}]; {}",
                       (in_model ? sources_.model : sources_.adapter).string(), origin.stored_name,
                       fmt::join(origin.stored().shape, ", "),
                       in_model ? "config.json" : "the model with this r",
                       fmt::join(origin.tensor->shape, ", "),
                       parameter.optional ? "pass --ignore_mismatched_sizes to start a new head"
                       : in_model         ? "use the config that belongs to these weights"
                                          : "name the model that the adapter was trained on");
    } else if (!parameter.is_factor()) {
      throw InputError("the weights in {} lack {}; check that config.json belongs to them",
                       sources_.model.string(), plain_name(name));
    } else if (adapter_) {
      throw InputError("the adapter in {} lacks {}; save it again", sources_.adapter.string(), name);
    }
  }
  const std::string head = "lm_head.weight";
  if (std::erase(findings.unused, head) > 0) check_tied_copy(head);
  std::erase_if(findings.unused, is_expected_surplus);
  return findings;
}

// A file may spell out a tied head. If it differs from the embedding, tying would change the model.
void StartingWeights::check_tied_copy(const std::string& copy) const {
  for (const auto& [name, origin] : origins_) {
    if (origin.parameter->role != Role::vocabulary) continue;
    const auto is_same = [&, &embedding = origin](const Box& box) {
      return read_box(model_, embedding.stored_name, box) == read_box(model_, copy, box);
    };
    if (model_.info(copy).shape == origin.stored().shape &&
        std::ranges::all_of(row_blocks(origin.stored()), is_same))
      return;
    throw InputError(
        "{}: config.json ties the word embeddings, but {} differs from {}; set tie_word_embeddings to false",
        sources_.model.string(), copy, origin.stored_name);
  }
}

void StartingWeights::read(const std::string& tensor, const Box& box, View values) {
  const Origin& origin = origins_.at(tensor);
  if (origin.fits()) return origin.files->read(origin.stored_name, box, values);
  if (!origin.is_resized())
    return draw_weights(origin.parameter->role, *origin.tensor, box, deviation_, sources_.seed, values);

  const int64_t width = box.cols.size();
  const Box kept{box.rows.within({0, origin.stored().shape[0]}), box.cols};
  if (kept.size() > 0) origin.files->read(origin.stored_name, kept, values.elements({0, kept.size()}));
  for (int64_t row = kept.rows.size(); row < box.rows.size(); ++row) {
    convert(mean_row(origin).data() + box.cols.begin, DType::f32,
            values.elements(Range{row, row + 1}.scaled(width)).data, values.dtype, width);
  }
}

const std::vector<float>& StartingWeights::mean_row(const Origin& origin) {
  std::vector<float>& mean = mean_rows_[origin.tensor->name];
  if (!mean.empty()) return mean;
  const TensorInfo& stored = origin.stored();
  std::vector<double> sums(stored.shape[1]);
  for (const Box& block : row_blocks(stored)) {
    const std::vector<float> values = read_box(*origin.files, origin.stored_name, block);
    for (size_t start = 0; start < values.size(); start += sums.size()) {
      for (size_t col = 0; col < sums.size(); ++col) sums[col] += values[start + col];
    }
  }
  for (const double sum : sums)
    mean.push_back(static_cast<float>(sum / static_cast<double>(stored.shape[0])));
  return mean;
}

void StartingWeights::copy_to(const TensorFiles& files) {
  for (const std::string& name : files.names()) {
    for (const Box& block : row_blocks(files.info(name))) {
      std::vector<float> values(block.size());
      read(name, block, view_of(values));
      files.write(name, block, view_of(values));
    }
  }
}

DType StartingWeights::stored_dtype() const {
  std::map<DType, int64_t> elements;
  for (const auto& [name, origin] : origins_) {
    if (origin.parameter->is_factor() && origin.files == nullptr) return DType::f32;
    if (origin.parameter->kind.frozen() || origin.files == nullptr) continue;
    elements[origin.stored().dtype] += origin.stored().bytes() / size_of(origin.stored().dtype);
  }
  return std::ranges::max_element(elements, {}, &std::pair<const DType, int64_t>::second)->first;
}

std::string StartingWeights::sampled_fingerprint() {
  uint64_t checksum = 0;
  for (const auto& [name, origin] : origins_) {
    if (!origin.parameter->kind.frozen()) continue;
    const std::vector<int64_t>& shape = origin.tensor->shape;
    std::vector<float> values(shape.back());
    for (const int64_t row : {int64_t{0}, shape.size() == 2 ? shape[0] - 1 : 0}) {
      read(name, {{row, row + 1}, {0, shape.back()}}, view_of(values));
      checksum = checksum_of(view_of(values), checksum);
    }
  }
  return checksum_text(checksum);
}

}  // namespace troupe
