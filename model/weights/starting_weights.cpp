#include "model/weights/starting_weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.hpp"
#include "core/random.hpp"
#include "io/checksum.hpp"
#include "io/weights/tensor_names.hpp"
#include "model/families/families.hpp"
#include "model/plan/adapter.hpp"
#include "model/weights/peft.hpp"
#include "model/weights/single_expert_factors.hpp"
#include "model/weights/stored_names.hpp"
#include "model/weights/unchanged_tensors.hpp"

namespace troupe {
namespace {

using Role = Parameter::Role;

View view_of(std::vector<float>& values) {
  return View::vector(values.data(), DType::f32, std::ssize(values));
}

std::vector<float> read_box(const DecodedTensors& files, const std::string& name, const Box& box) {
  std::vector<float> values(box.size());
  files.read(name, box, view_of(values));
  return values;
}

// Fingerprints that users have stored leave out all other tensors with over two dimensions.
bool is_fingerprinted(const TensorInfo& tensor) {
  return tensor.shape.size() <= 2 || tensor.name.find(".experts.") != std::string::npos ||
         tensor.name.ends_with(".conv1d.weight");
}

}  // namespace

void draw_weights(Role role, const TensorInfo& tensor, const Box& box, double deviation, int64_t seed,
                  View values) {
  const std::string_view name = plain_name(tensor.name);
  const RandomKey key = RandomKey(seed)[checksum_of(std::as_bytes(std::span(name)))];
  const auto draw = [&](RandomKey element) -> double {
    if (role == Role::norm || role == Role::constant || role == Role::vector) return 1;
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
  const DecodedTensors decoded(files);
  std::vector<const TensorInfo*> tensors;
  int64_t total = 0;
  for (const std::string& name : decoded.names()) {
    try {
      if (is_expected_surplus(name) || !is_fingerprinted(decoded.info(name))) continue;
      total += tensors.emplace_back(&decoded.info(name))->bytes();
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
      decoded.read(tensor->name, block, view_of(values));
      checksum = checksum_of(view_of(values), checksum);
      done += block.size() * size_of(tensor->dtype);
      if (on_progress) on_progress(done, total);
    }
    current_name(tensor->name) == "lm_head.weight" ? void(of_head = checksum) : checksums.push_back(checksum);
  }
  // A file may or may not spell out a tied head.
  if (of_head && std::ranges::count(checksums, *of_head) == 0) checksums.push_back(*of_head);
  return checksum_text(checksum_of(std::as_bytes(std::span(checksums))));
}

bool StartingWeights::Origin::fits() const {
  if (files == nullptr) return false;
  if (is_turned()) return stored().shape == std::vector{tensor->shape[1], tensor->shape[0]};
  return first_row || stored().shape == tensor->shape;
}

bool StartingWeights::Origin::is_resized() const {
  if (files == nullptr || parameter->role != Role::vocabulary) return false;
  const std::vector<int64_t>& shape = stored().shape;
  return shape.size() == 2 && shape[0] > 0 && shape[0] != tensor->shape[0] && shape[1] == tensor->shape[1];
}

StartingWeights::StartingWeights(const ModelConfig& config, const Parameters& parameters,
                                 const WeightSources& sources)
    : config_(config),
      sources_(sources),
      deviation_(language_config(config).number("initializer_range", 0.02)),
      model_files_(sources.model, sources.model_files),
      model_(model_files_) {
  if (!sources.adapter.empty())
    adapter_.emplace(adapter_files_.emplace(sources.adapter, sources.adapter_files),
                     std::make_unique<SingleExpertFactors>());
  for (const Parameter& parameter : parameters.all) {
    for (const Piece& piece : parameter.pieces) {
      if (!origins_.contains(piece.tensor.name))
        origins_.emplace(piece.tensor.name, find(parameter, piece.tensor));
    }
  }
}

StartingWeights::Origin StartingWeights::find(const Parameter& parameter, const TensorInfo& tensor) const {
  const std::string own(plain_name(tensor.name));
  if (sources_.new_head && is_score_layer(module_of(own))) return {&parameter, &tensor};
  if (adapter_ && adapter_->contains(tensor.name)) return {&parameter, &tensor, &*adapter_, tensor.name};
  for (const std::string& name : spellings_of(parameter.copy_of.empty() ? own : parameter.copy_of)) {
    if (model_.contains(name)) return {&parameter, &tensor, &model_, name};
  }
  return find_stacked(parameter, tensor);
}

StartingWeights::Origin StartingWeights::find_stacked(const Parameter& parameter,
                                                      const TensorInfo& tensor) const {
  const std::optional<StackedPlace> place = stacked_place_of(std::string(plain_name(tensor.name)));
  if (!place) return {&parameter, &tensor};
  for (const std::string& name : spellings_of(place->tensor)) {
    if (!model_.contains(name)) continue;
    const std::vector<int64_t>& shape = model_.info(name).shape;
    const int64_t rows = tensor.shape[0];
    if (shape.size() != 3 || shape[0] <= place->expert || shape[1] != place->parts * rows ||
        shape[2] != tensor.shape[1]) {
      throw InputError(
          "{}: {} has the shape [{}], but config.json gives it at least {} experts of [{}, {}]; use the "
          "config that "
          "belongs to these weights",
          sources_.model.string(), name, fmt::join(shape, ", "), place->expert + 1, place->parts * rows,
          tensor.shape[1]);
    }
    return {&parameter, &tensor, &model_, name, place->expert * shape[1] + place->part * rows};
  }
  return {&parameter, &tensor};
}

// PEFT would load the copy over the head. It may have been rounded to bf16.
void StartingWeights::check_head_copy() const {
  const auto head = origins_.find("lm_head.weight");
  if (!adapter_ || !adapter_->contains(base_head_copy) || head == origins_.end()) return;
  const Origin& origin = head->second;
  const auto is_alike = [&](const Box& block) {
    return std::ranges::equal(read_box(*adapter_, base_head_copy, block),
                              read_box(*origin.files, origin.stored_name, block),
                              [](float a, float b) { return std::abs(a - b) <= std::abs(b) / 256 + 1e-7F; });
  };
  if (adapter_->info(base_head_copy).shape == origin.stored().shape &&
      std::ranges::all_of(row_blocks(origin.stored()), is_alike))
    return;
  throw InputError(
      "the adapter in {} holds another lm_head than the model's, as {}; name the model that it was trained "
      "on, or "
      "merge it with PEFT",
      sources_.adapter.string(), base_head_copy);
}

StartingWeights::Findings StartingWeights::check(Leeway leeway) const {
  Findings findings;
  for (const auto& [name, origin] : origins_) {
    const Parameter& parameter = *origin.parameter;
    if (origin.fits() || (leeway.vocabulary && origin.is_resized())) continue;
    if (parameter.optional && (origin.files == nullptr || leeway.head)) {
      findings.fresh.emplace_back(plain_name(name));
    } else if (origin.files != nullptr) {
      refuse_shape(origin);
    } else if (!parameter.is_factor()) {
      throw InputError("the weights in {} lack {}; check that config.json belongs to them",
                       sources_.model.string(), plain_name(name));
    } else if (adapter_) {
      throw InputError("the adapter in {} lacks {}; save it again", sources_.adapter.string(), name);
    }
  }
  check_stacks();
  check_head_copy();
  findings.unused = find_unused();
  return findings;
}

void StartingWeights::refuse_shape(const Origin& origin) const {
  const bool in_model = origin.files == &model_;
  throw InputError("{}: {} has the shape [{}], but {} makes it [{}]; {}",
                   (in_model ? sources_.model : sources_.adapter).string(), origin.stored().name,
                   fmt::join(origin.stored().shape, ", "), in_model ? "config.json" : "the model with this r",
                   fmt::join(origin.tensor->shape, ", "),
                   origin.parameter->optional ? "pass --ignore_mismatched_sizes to start a new head"
                   : in_model                 ? "use the config that belongs to these weights"
                                              : "name the model that the adapter was trained on");
}

// A stack must have no expert beyond the model's.
void StartingWeights::check_stacks() const {
  std::map<std::string, int64_t> rows_read;
  for (const auto& [name, origin] : origins_) {
    if (origin.first_row) rows_read[origin.stored_name] += origin.tensor->shape[0];
  }
  for (const auto& [name, rows] : rows_read) {
    const std::vector<int64_t>& shape = model_.info(name).shape;
    if (rows == shape[0] * shape[1]) continue;
    throw InputError(
        "{}: {} holds {} experts, but config.json has {}; use the config that belongs to these weights",
        sources_.model.string(), name, shape[0], rows / shape[1]);
  }
}

std::vector<std::string> StartingWeights::find_unused() const {
  std::set<std::string> used;
  for (const auto& [name, origin] : origins_) {
    for (std::string& spelling : spellings_of(std::string(plain_name(name))))
      used.insert(std::move(spelling));
    if (origin.first_row) used.insert(origin.stored_name);
  }
  const UnchangedNames unchanged(config_);
  const bool classifies = is_classifier(config_);
  std::vector<std::string> unused;
  for (const std::string& stored : model_.names()) {
    const std::string name = current_name(stored);
    if (used.contains(name) || is_expected_surplus(name) || unchanged.contains(name) ||
        (classifies && is_surplus_in_classifier(name)))
      continue;
    name == "lm_head.weight" ? check_tied_copy(stored) : unused.push_back(stored);
  }
  return unused;
}

// A file may spell out a tied head. If it differs from the embedding, tying would change the model.
void StartingWeights::check_tied_copy(const std::string& copy) const {
  for (const auto& [name, origin] : origins_) {
    if (!is_embedding_or_head(*origin.parameter)) continue;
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
  const bool is_quantised_here = origin.parameter->packing.present() && !origin.is_stored_as_codes();
  if (origin.fits() && (is_quantised_here || origin.is_turned())) return read_decoded(origin, box, values);
  if (origin.fits())
    return origin.files->read(origin.stored_name, {box.rows.shifted(origin.first_row.value_or(0)), box.cols},
                              values);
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
    elements[origin.stored().dtype] += (origin.first_row ? *origin.tensor : origin.stored()).whole().size();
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
