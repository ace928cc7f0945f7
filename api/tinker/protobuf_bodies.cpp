#include "api/tinker/protobuf_bodies.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <tinker.pb.h>

#include <bit>
#include <cstring>

#include "core/error.hpp"

namespace troupe::tinker {
namespace {

static_assert(std::endian::native == std::endian::little);

// Two bytes can make a field that takes a hundred in memory.
constexpr int64_t most_fields = 1 << 15;
constexpr int most_names = 16;
constexpr size_t longest_name = 256;

void parse_message(std::string_view bytes, const char* what, google::protobuf::MessageLite& message) {
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    throw InputError("{} is not the protobuf message that the Tinker SDK sends; use tinker 0.43", what);
}

void parse_counted(std::string_view bytes, const char* what, google::protobuf::MessageLite& message) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  int64_t fields = 0;
  for (uint32_t tag = stream.ReadTag(); tag != 0; tag = stream.ReadTag()) {
    if (++fields > most_fields)
      throw InputError("{} has more than {} parts; send fewer datums or chunks", what, most_fields);
    if (!google::protobuf::internal::WireFormatLite::SkipField(&stream, tag)) break;
  }
  parse_message(bytes, what, message);
}

std::string checked_name(const std::string& name, const char* what) {
  if (name.size() > longest_name)
    throw InputError("{} has {} bytes, and the limit is {}", what, name.size(), longest_name);
  return name;
}

template <class Sent, class Kept>
void append_array(const std::string& bytes, std::string_view name, std::vector<Kept>& values) {
  if (bytes.size() % sizeof(Sent) != 0)
    throw InputError("{} has {} bytes, which is no multiple of {}", name, bytes.size(), sizeof(Sent));
  const size_t start = values.size();
  values.resize(start + bytes.size() / sizeof(Sent));
  for (size_t at = start; at < values.size(); ++at) {
    Sent value;
    std::memcpy(&value, bytes.data() + (at - start) * sizeof value, sizeof value);
    values[at] = static_cast<Kept>(value);
  }
}

// The SDK sends float32 and int64, whichever the client's array had. It makes only matrices sparse.
template <class Kept>
std::vector<Kept> read_tensor(const wire::Tensor& tensor, const std::string& name) {
  if (tensor.shape_size() > 1) {
    throw InputError("{} has {} dimensions, which is not supported; give one value for each position", name,
                     tensor.shape_size());
  }
  if (tensor.has_sparse()) throw InputError("{} is sparse, which is not supported; send it dense", name);
  std::vector<Kept> values;
  if (tensor.element() == wire::INT64) {
    append_array<int64_t>(tensor.dense(), name, values);
  } else if (tensor.element() == wire::INT32) {
    append_array<int32_t>(tensor.dense(), name, values);
  } else if (tensor.element() == wire::FLOAT32 && std::is_floating_point_v<Kept>) {
    append_array<float>(tensor.dense(), name, values);
  } else {
    throw InputError("{} has the wrong dtype; send it as {}", name,
                     std::is_floating_point_v<Kept> ? "float32" : "int64");
  }
  if (tensor.shape_size() == 1 && tensor.shape(0) != std::ssize(values))
    throw InputError("{} has the shape [{}], but {} values", name, tensor.shape(0), values.size());
  return values;
}

steps::Datum read_datum(const std::string& bytes) {
  wire::Datum sent;
  parse_counted(bytes, "it", sent);
  steps::Datum datum;
  for (const wire::Datum::Chunk& chunk : sent.chunks()) {
    if (!chunk.has_text())
      throw InputError("image and audio chunks are not supported; send only encoded text");
    append_array<int32_t>(chunk.text().tokens(), "model_input", datum.tokens);
  }
  if (sent.inputs_size() > most_names)
    throw InputError("loss_fn_inputs has {} entries, and the limit is {}", sent.inputs_size(), most_names);
  bool has_targets = false;
  for (const wire::Datum::Input& input : sent.inputs()) {
    const std::string& name = checked_name(input.name(), "a name in loss_fn_inputs");
    if (name == "target_tokens") {
      datum.targets = read_tensor<int64_t>(input.tensor(), name);
      has_targets = true;
    } else {
      datum.inputs[name] = read_tensor<float>(input.tensor(), name);
    }
  }
  if (!has_targets) throw InputError("loss_fn_inputs lacks target_tokens; give one for each position");
  return datum;
}

steps::request::Pass read_pass_contents(const wire::Pass& sent) {
  steps::request::Pass pass{.loss = checked_name(sent.loss_fn(), "loss_fn"),
                            .backward = !sent.forward_only()};
  if (sent.head_losses_size() > 0) throw InputError("head_losses is not supported; leave it out");
  if (const int settings = std::max(sent.config_size(), sent.typed_config_size()); settings > most_names)
    throw InputError("loss_fn_config has {} entries, and the limit is {}", settings, most_names);
  for (const wire::NamedNumber& setting : sent.config())
    pass.config[checked_name(setting.name(), "a name in loss_fn_config")] = setting.value();
  for (const wire::Pass::Setting& setting : sent.typed_config()) {
    const std::string& name = checked_name(setting.name(), "a name in loss_fn_config");
    if (!setting.value().has_number())
      throw InputError("loss_fn {} with a text for {} is not supported; give only numbers", pass.loss, name);
    pass.config[name] = setting.value().number();
  }
  for (const std::string& datum : sent.data()) {
    try {
      pass.data.push_back(read_datum(datum));
    } catch (const InputError& error) {
      throw InputError("datum {}: {}", pass.data.size(), error.what());
    }
  }
  return pass;
}

template <class Value>
std::string array_bytes(const std::vector<Value>& values) {
  if (values.empty()) return "";
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value)};
}

}  // namespace

steps::request::UseModel read_pass(std::string_view body) {
  try {
    wire::Pass sent;
    parse_counted(body, "the request", sent);
    return {checked_name(sent.model_id(), "model_id"), sent.seq_id(), read_pass_contents(sent), true};
  } catch (const InputError& error) {
    wire::PassNumbers numbers;
    parse_message(body, "the request", numbers);
    return {checked_name(numbers.model_id(), "model_id"), numbers.seq_id(),
            steps::request::Flawed{error.what()}, true};
  }
}

std::string scores_body(const steps::reply::Scores& scores) {
  wire::Scores message;
  message.set_type("ArrayRecord");
  wire::Scores::Record& record = *message.add_records();
  record.set_datums(std::ssize(scores.log_probabilities));
  wire::Scores::Column& column = *record.add_columns();
  column.set_name("logprobs");
  wire::Scores::Rows& rows = *column.mutable_rows();
  std::vector<int64_t> offsets{0};
  for (const std::vector<float>& row : scores.log_probabilities) {
    rows.mutable_data()->append(array_bytes(row));
    offsets.push_back(std::ssize(rows.data()));
  }
  rows.set_offsets(array_bytes(offsets));
  rows.set_element(wire::FLOAT32);
  wire::NamedNumber& loss = *message.add_metrics();
  loss.set_name("loss:sum");
  loss.set_value(scores.loss);
  return message.SerializeAsString();
}

std::string samples_body(const steps::reply::Samples& samples) {
  wire::Samples message;
  for (const Completion& completion : samples.sequences) {
    wire::Samples::Sequence& sequence = *message.add_sequences();
    sequence.set_is_cut(completion.is_cut);
    sequence.set_tokens(array_bytes(completion.ids));
    sequence.set_logprobs(array_bytes(completion.log_probabilities));
  }
  message.set_prompt_logprobs(array_bytes(samples.prompt_log_probabilities));
  return message.SerializeAsString();
}

}  // namespace troupe::tinker
