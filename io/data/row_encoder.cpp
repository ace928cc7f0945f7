#include "io/data/row_encoder.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/data/row_json.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using nlohmann::json;

// A null counts as absent: tables write one where a row lacks a column.
const json* find_column(const json& row, const std::string& name) {
  const auto column = row.find(name);
  return column == row.end() || column->is_null() ? nullptr : &*column;
}

const json& required_column(const json& row, const std::string& name) {
  const json* column = find_column(row, name);
  if (column == nullptr) {
    throw InputError(
        "the row has no '{}', which the first row has (it has {}); give every row the same format", name,
        describe_columns(row));
  }
  return *column;
}

[[noreturn]] void refuse_chat(std::string_view column) {
  throw InputError(
      "'{}' holds a conversation, and chat rows are not supported; apply the chat template yourself and give "
      "'text', or 'prompt' and 'completion' strings",
      column);
}

void check_not_chat(std::string_view name, const json& column) {
  if (column.is_array() && !column.empty() && column.front().is_object()) refuse_chat(name);
}

const std::string& string_column(const json& row, const std::string& name) {
  const json& column = required_column(row, name);
  check_not_chat(name, column);
  if (!column.is_string())
    throw InputError("'{}' is {}, where a string is needed; fix or remove the row", name,
                     describe_value(column));
  return column.get_ref<const std::string&>();
}

const json::array_t& as_list(std::string_view name, const json& column) {
  if (!column.is_array())
    throw InputError("'{}' is {}, where a list of whole numbers is needed; fix or remove the row", name,
                     describe_value(column));
  return column.get_ref<const json::array_t&>();
}

// A column with one entry for each token, or null if the row lacks it.
const json::array_t* token_column(const json& row, const std::string& name, size_t tokens) {
  const json* column = find_column(row, name);
  if (column == nullptr) return nullptr;
  const json::array_t& list = as_list(name, *column);
  if (list.size() != tokens) {
    throw InputError("'{}' has length {}, but 'input_ids' has length {}; give one entry for each id", name,
                     list.size(), tokens);
  }
  return &list;
}

std::vector<int32_t> read_ids(std::string_view name, const json::array_t& list, int64_t vocabulary_size) {
  const bool are_labels = name == "labels";
  std::vector<int32_t> ids;
  ids.reserve(list.size());
  for (const json& value : list) {
    // A negative number wraps around, beyond any vocabulary.
    const bool is_id =
        value.is_number_integer() && value.get<uint64_t>() < static_cast<uint64_t>(vocabulary_size);
    const bool is_ignored =
        value.type() == json::value_t::number_integer && value.get<int64_t>() == ignored_label;
    if (!is_id && !(are_labels && is_ignored)) {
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

void apply_mask(const json& row, const std::string& name, std::vector<int32_t>& labels) {
  const json::array_t* mask = token_column(row, name, labels.size());
  if (mask == nullptr) return;
  for (size_t i = 0; i < labels.size(); ++i) {
    const json& value = (*mask)[i];
    if (!value.is_boolean() && !(value.is_number_unsigned() && value.get<uint64_t>() <= 1)) {
      throw InputError("{}[{}] is {}, where 0 or 1 is needed; use 1 for a token that is to be predicted",
                       name, i, describe_value(value));
    }
    if (value.get<int>() == 0) labels[i] = ignored_label;
  }
}

}  // namespace

RowEncoder::RowEncoder(const DatasetRequest& request, std::string_view first_record)
    : request_(request), format_(format_of(parse_row(first_record))) {
  if (format_ != Format::input_ids) tokenizer_.emplace(request.model_folder);
}

RowEncoder::Format RowEncoder::format_of(const json& row) const {
  if (find_column(row, "input_ids")) return Format::input_ids;
  if (find_column(row, "prompt") && find_column(row, "completion")) return Format::prompt_completion;
  // TRL prefers a conversation to a text column beside it.
  for (const char* name : {"messages", "conversations"}) {
    if (const json* column = find_column(row, name)) check_not_chat(name, *column);
  }
  if (find_column(row, request_.text_field)) return Format::text;
  for (auto column = row.begin(); column != row.end(); ++column) {
    const bool has_roles = column->is_array() && !column->empty() && column->front().contains("role");
    if (has_roles || column.key() == "messages") refuse_chat(tokenizer::excerpt(column.key()));
  }
  throw InputError(
      "the row has {}, but needs '{}', or 'prompt' and 'completion', or 'input_ids'; rename its columns, or "
      "name the one to train on with dataset_text_field",
      describe_columns(row), request_.text_field);
}

EncodedRow RowEncoder::encode(std::string_view record) const {
  const json row = parse_row(record);
  EncodedRow encoded = format_ == Format::text        ? encode_text(row)
                       : format_ == Format::input_ids ? encode_input_ids(row)
                                                      : encode_prompt_completion(row);
  if (std::ssize(encoded.ids) > request_.max_length) {
    encoded.ids.resize(request_.max_length);
    encoded.labels.resize(request_.max_length);
    encoded.truncated = true;
  }
  return encoded;
}

EncodedRow RowEncoder::encode_text(const json& row) const {
  const std::string& text = string_column(row, request_.text_field);
  // TRL adds the end-of-sequence token only to a column of this very name.
  const std::vector<int32_t> ids = request_.text_field == "text" ? tokenize(with_eos(text)) : tokenize(text);
  return {ids, ids};
}

EncodedRow RowEncoder::encode_prompt_completion(const json& row) const {
  const std::string& prompt = string_column(row, "prompt");
  const std::vector<int32_t> ids = tokenize(prompt + with_eos(string_column(row, "completion")));
  EncodedRow encoded{ids, ids};
  if (request_.completion_only_loss) {
    const std::vector<int32_t> prompt_ids = tokenizer_->encode(prompt);
    const size_t masked = std::min(prompt_ids.size(), ids.size());
    std::fill_n(encoded.labels.begin(), masked, ignored_label);
    encoded.seam_merged =
        masked < prompt_ids.size() || !std::equal(prompt_ids.begin(), prompt_ids.end(), ids.begin());
  }
  return encoded;
}

EncodedRow RowEncoder::encode_input_ids(const json& row) const {
  EncodedRow encoded;
  encoded.ids = read_ids("input_ids", as_list("input_ids", required_column(row, "input_ids")),
                         request_.vocabulary_size);
  if (const json::array_t* labels = token_column(row, "labels", encoded.ids.size())) {
    encoded.labels = read_ids("labels", *labels, request_.vocabulary_size);
    return encoded;
  }
  encoded.labels = encoded.ids;
  if (request_.completion_only_loss) apply_mask(row, "completion_mask", encoded.labels);
  apply_mask(row, "assistant_masks", encoded.labels);
  return encoded;
}

std::string RowEncoder::with_eos(const std::string& text) const {
  const std::optional<std::string>& eos = tokenizer_->eos_token();
  if (!eos) {
    throw InputError(
        "the row needs an end-of-sequence token, and {} names none; set eos_token in its "
        "tokenizer_config.json",
        request_.model_folder.string());
  }
  return text.ends_with(*eos) ? text : text + *eos;
}

std::vector<int32_t> RowEncoder::tokenize(std::string_view text) const {
  std::vector<int32_t> ids = tokenizer_->encode(text);
  for (const int32_t id : ids) {
    if (id < request_.vocabulary_size) continue;
    throw InputError(
        "the tokenizer gives id {} for '{}', but the model's vocabulary size is {}; use the model's own "
        "tokenizer, or resize the model's embeddings",
        id, tokenizer::excerpt(tokenizer_->decode({&id, 1})), request_.vocabulary_size);
  }
  return ids;
}

}  // namespace troupe
