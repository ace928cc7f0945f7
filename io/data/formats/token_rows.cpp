// Rows that come as token ids.
#include <algorithm>

#include "core/partition.hpp"
#include "io/data/formats/row_formats.hpp"

namespace troupe {
namespace {

const Json::array_t& as_list(std::string_view name, const Json& column) {
  if (!column.is_array())
    throw InputError("'{}' is {}, where a list of whole numbers is needed; fix or remove the row", name,
                     describe_value(column));
  return column.get_ref<const Json::array_t&>();
}

// A column with one entry for each token, or null if the row lacks it.
const Json::array_t* token_column(RowColumns& row, std::string_view name, size_t tokens) {
  const Json* column = row.find_nested(name);
  if (column == nullptr) return nullptr;
  const Json::array_t& list = as_list(name, *column);
  if (list.size() != tokens) {
    throw InputError("'{}' has length {}, but 'input_ids' has length {}; give one entry for each id", name,
                     list.size(), tokens);
  }
  return &list;
}

bool is_below(const Json& value, int64_t limit) {
  return holds_integer<uint32_t>(value) && value.get<int64_t>() < limit;
}

std::vector<int32_t> read_ids(std::string_view name, const Json::array_t& list, int64_t vocabulary_size) {
  const bool are_labels = name == "labels";
  std::vector<int32_t> ids;
  ids.reserve(list.size());
  for (const Json& value : list) {
    const bool is_ignored =
        value.type() == Json::value_t::number_integer && value.get<int64_t>() == ignored_label;
    if (!is_below(value, vocabulary_size) && !(are_labels && is_ignored)) {
      throw InputError(
          "{}[{}] is {}, but the model's vocabulary size is {}, so {} must be whole numbers from 0 to {}; {}",
          name, ids.size(), describe_value(value), vocabulary_size, are_labels ? "labels" : "ids",
          vocabulary_size - 1,
          are_labels ? "use -100 for a token that is not to be predicted"
                     : "tokenise the data with this model's tokenizer");
    }
    ids.push_back(value.get<int32_t>());
  }
  return ids;
}

std::vector<int32_t> read_input_ids(RowColumns& row, const RowContext& context) {
  return read_ids("input_ids", as_list("input_ids", row.required_nested("input_ids")),
                  context.request.vocabulary_size);
}

// All ones if the row lacks it.
std::vector<bool> read_mask(RowColumns& row, std::string_view name, size_t tokens, std::string_view meaning) {
  std::vector<bool> bits(tokens, true);
  const Json::array_t* mask = token_column(row, name, tokens);
  for (size_t i = 0; mask != nullptr && i < tokens; ++i) {
    const Json& value = (*mask)[i];
    if (!value.is_boolean() && value != 0 && value != 1) {
      throw InputError("{}[{}] is {}, where 0 or 1 is needed; use 1 for a token that is {}", name, i,
                       describe_value(value), meaning);
    }
    bits[i] = value.get<int>() == 1;
  }
  return bits;
}

void apply_mask(RowColumns& row, std::string_view name, std::vector<int32_t>& labels) {
  if (row.find(name) == nullptr) return;
  const std::vector<bool> mask = read_mask(row, name, labels.size(), "to be predicted");
  for (size_t i = 0; i < labels.size(); ++i) {
    if (!mask[i]) labels[i] = ignored_label;
  }
}

void strip_padding(RowColumns& row, EncodedRow& encoded) {
  const std::vector<bool> mask = read_mask(row, "attention_mask", encoded.ids.size(), "not padding");
  const auto first = std::find(mask.begin(), mask.end(), true);
  const auto last = std::find(first, mask.end(), false);
  const Range kept{first - mask.begin(), last - mask.begin()};
  if (std::find(last, mask.end(), true) != mask.end()) {
    throw InputError(
        "attention_mask[{}] is 0 between tokens that count; put padding at either end of the row", kept.end);
  }
  for (std::vector<int32_t>* column : {&encoded.ids, &encoded.labels, &encoded.token_types}) {
    if (column->empty()) continue;
    column->resize(kept.end);
    column->erase(column->begin(), column->begin() + kept.begin);
  }
}

std::vector<int32_t> read_token_types(RowColumns& row, size_t tokens, int64_t model_types) {
  std::vector<int32_t> types(tokens);
  const Json::array_t* list = token_column(row, "token_type_ids", tokens);
  // A model without embeddings for types takes a pair as one sentence.
  const int64_t limit = std::max<int64_t>(model_types, 2);
  for (size_t i = 0; list != nullptr && i < tokens; ++i) {
    const Json& value = (*list)[i];
    if (!is_below(value, limit)) {
      throw InputError(
          "token_type_ids[{}] is {}, but types must be whole numbers from 0 to {}; tokenise the data with "
          "this model's tokenizer",
          i, describe_value(value), limit - 1);
    }
    if (model_types > 1) types[i] = value.get<int32_t>();
  }
  return types;
}

// The last answer is the last run of targets that follows a masked token.
void drop_last_answer(EncodedRow& row) {
  for (size_t index = row.labels.size(); index > 1; --index) {
    if (row.labels[index - 1] != ignored_label && row.labels[index - 2] == ignored_label)
      return row.ids.resize(index - 1);
  }
}

}  // namespace

EncodedRow encode_ids(RowColumns& row, const RowContext& context) {
  EncodedRow encoded{.ids = read_input_ids(row, context)};
  const Json::array_t* labels = token_column(row, "labels", encoded.ids.size());
  encoded.labels =
      labels != nullptr ? read_ids("labels", *labels, context.request.vocabulary_size) : encoded.ids;
  int32_t targets = count_targets(encoded.labels);
  if (context.request.completion_only_loss) apply_mask(row, "completion_mask", encoded.labels);
  apply_mask(row, "assistant_masks", encoded.labels);
  if (labels == nullptr) targets = count_targets(encoded.labels);
  for (const char* name : {"assistant_mask", "loss_mask", "label_mask"})
    apply_mask(row, name, encoded.labels);
  encoded.differs_from_format_1 = count_targets(encoded.labels) != targets;
  strip_padding(row, encoded);
  if (context.request.ignores_labels) drop_last_answer(encoded);
  return encoded;
}

EncodedRow encode_ids_to_classify(RowColumns& row, const RowContext& context) {
  EncodedRow encoded{.ids = read_input_ids(row, context)};
  encoded.token_types = read_token_types(row, encoded.ids.size(), context.request.classes->token_types);
  strip_padding(row, encoded);
  return encoded;
}

EncodedRow encode_id_pair(RowColumns& row, const RowContext& context) {
  const auto side = [&](const std::string& name) {
    return EncodedRow{
        .ids = read_ids(name, as_list(name, row.required_nested(name)), context.request.vocabulary_size)};
  };
  EncodedRow pair = side(context.columns[0]);
  pair.rejected.push_back(side(context.columns[1]));
  return pair;
}

}  // namespace troupe
