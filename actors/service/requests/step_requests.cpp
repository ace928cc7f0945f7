#include "actors/service/requests/step_requests.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "actors/service/requests/request_fields.hpp"

namespace troupe::service {
namespace {

namespace asked = steps::request;

// A value takes up to a hundred bytes once it is read, so their number is what bounds the memory.
constexpr FrameLimits step_limits{.bytes = steps::largest_request,
                                  .depth = 4,
                                  .entries = 32,
                                  .list_entries = 4 << 20,
                                  .values = 4 << 20,
                                  .takes_binaries = true};
constexpr size_t most_id_bytes = 4096;

// Says what a value is without printing a long one.
[[noreturn]] void refuse_form(std::string_view name, const Json* value, std::string_view wanted) {
  std::string shown = "missing";
  if (value != nullptr) {
    shown = value->is_binary()   ? fmt::format("a binary of {} bytes", value->get_binary().size())
            : value->is_array()  ? fmt::format("a list of {} values", value->size())
            : value->is_object() ? "a map"
                                 : json_text(*value);
  }
  throw InputError("{} is {:.100}; it takes {}", name, shown, wanted);
}

// Any value of the right type passes.
class StepFields : public RequestFields {
 public:
  using RequestFields::RequestFields;

  std::string text_or_empty(const char* name) { return text(name, most_id_bytes).value_or(""); }

  std::string needed_text(const char* name) {
    if (std::optional<std::string> found = text(name, most_id_bytes)) return std::move(*found);
    refuse_form(name, nullptr, "a text");
  }

  int64_t request_number() {
    if (const std::optional<int64_t> found = integer("number", 0, INT64_MAX)) return *found;
    refuse_form("number", nullptr, "the request's number, by which a repeat is known");
  }

  std::optional<int64_t> whole(const char* name) {
    const Json* value = take(name);
    if (value == nullptr) return std::nullopt;
    if (!holds_integer(*value)) refuse_form(name, value, "a signed integer of 64 bits");
    return value->get<int64_t>();
  }

  // These two leave the default if the field is absent.
  void read(const char* name, double& field) {
    const Json* value = take(name);
    if (value != nullptr && !value->is_number()) refuse_form(name, value, "a number");
    if (value != nullptr) field = value->get<double>();
  }

  void read(const char* name, bool& field) {
    const Json* value = take(name);
    if (value != nullptr && !value->is_boolean()) refuse_form(name, value, "true or false");
    if (value != nullptr) field = value->get<bool>();
  }

  std::vector<int64_t> ids(const char* name, bool is_needed = true) {
    const Json* value = take(name);
    if (value == nullptr && !is_needed) return {};
    std::optional<std::vector<int64_t>> found = value != nullptr ? integers_in(*value) : std::nullopt;
    if (!found) refuse_form(name, value, "a list of integers only, or a binary of int32");
    return std::move(*found);
  }
};

steps::Datum read_datum(const Json& entry) {
  if (!entry.is_object()) refuse_form("it", &entry, "a map with tokens and targets");
  StepFields fields(entry);
  steps::Datum datum{.tokens = fields.ids("tokens"), .targets = fields.ids("targets")};
  for (const char* name : {"weights", "advantages", "logprobs"}) {
    const Json* value = fields.take(name);
    if (value == nullptr) continue;
    std::optional<std::vector<float>> numbers = floats_in(*value);
    if (!numbers) refuse_form(name, value, "a list of numbers only, or a binary of float32");
    datum.inputs[name] = std::move(*numbers);
  }
  fields.refuse_the_rest("a datum");
  return datum;
}

asked::Pass read_pass(StepFields& fields, bool backward) {
  asked::Pass pass{.loss = fields.text("loss", most_id_bytes).value_or("cross_entropy"),
                   .backward = backward};
  const Json* data = fields.take("data");
  if (data == nullptr || !data->is_array())
    refuse_form("data", data, "a list of maps with tokens and targets");
  for (const Json& entry : *data) {
    try {
      pass.data.push_back(read_datum(entry));
    } catch (const InputError& error) {
      throw InputError("datum {}: {}", pass.data.size(), error.what());
    }
  }
  const Json* config = fields.take("config");
  if (config == nullptr) return pass;
  if (!config->is_object()) refuse_form("config", config, "a map from names to numbers");
  for (const auto& [name, value] : config->get_ref<const Json::object_t&>()) {
    if (!value.is_number()) refuse_form(fmt::format("{:.100} in config", name), &value, "a number");
    pass.config[name] = value.get<double>();
  }
  return pass;
}

AdamStep read_adam_step(StepFields& fields) {
  AdamStep step;
  fields.read("learning_rate", step.learning_rate);
  fields.read("beta1", step.beta1);
  fields.read("beta2", step.beta2);
  fields.read("epsilon", step.epsilon);
  fields.read("weight_decay", step.weight_decay);
  fields.read("max_norm", step.max_norm);
  return step;
}

asked::Save read_save(StepFields& fields) {
  asked::Save save{.name = fields.text_or_empty("name"),
                   .overwrites = fields.truth("overwrite"),
                   .sampler_number = fields.integer("sampler_number", 0, INT64_MAX)};
  if (save.name.empty() != save.sampler_number.has_value())
    throw InputError("save takes either name or sampler_number");
  const std::string kind =
      fields.text("kind", most_id_bytes).value_or(save.sampler_number ? "sampler_weights" : "weights");
  const auto* const found = std::ranges::find(save_kind_names, kind);
  if (found == save_kind_names.end())
    throw InputError("kind is '{:.100}'; it takes {}", kind, fmt::join(save_kind_names, ", "));
  save.kind = static_cast<steps::SaveKind>(found - save_kind_names.begin());
  if (save.sampler_number && save.kind != steps::SaveKind::sampler_weights)
    throw InputError("kind is {}, and sampler_number is only for sampler_weights", kind);
  return save;
}

asked::NewAdapter read_new_adapter(StepFields& fields) {
  asked::NewAdapter adapter{.base_model = fields.text_or_empty("base_model"),
                            .shape = {.rank = fields.whole("rank").value_or(32)},
                            .seed = fields.whole("seed")};
  fields.read("attention", adapter.shape.attention);
  fields.read("mlp", adapter.shape.mlp);
  fields.read("head", adapter.shape.head);
  return adapter;
}

asked::Prompt read_prompt(StepFields& fields) {
  asked::Prompt prompt{.tokens = fields.ids("tokens"),
                       .samples = fields.whole("samples").value_or(1),
                       .max_tokens = fields.whole("max_tokens"),
                       .seed = fields.whole("seed"),
                       .rule = {.top_k = fields.whole("top_k").value_or(0)},
                       .stop_ids = fields.ids("stop_ids", false),
                       .scores_prompt = fields.truth("prompt_logprobs"),
                       .scores_last = fields.whole("prompt_logprobs_last")};
  prompt.scores_prompt |= prompt.scores_last.has_value();
  fields.read("temperature", prompt.rule.temperature);
  fields.read("top_p", prompt.rule.top_p);
  fields.read("stop_at_end_of_text", prompt.stops_at_end_of_text);
  const Json* texts = fields.take("stop_texts");
  if (texts == nullptr) return prompt;
  if (!texts->is_array()) refuse_form("stop_texts", texts, "a list of texts");
  for (const Json& text : *texts) {
    if (!text.is_string()) refuse_form("an entry of stop_texts", &text, "a text");
    prompt.stop_texts.push_back(text.get<std::string>());
  }
  return prompt;
}

// The field that names what a request's number belongs to. Null if the operation's refusals use no number.
const char* numbered_by(std::string_view op) {
  if (op == "create_model" || op == "load_model") return "session";
  if (op == "forward" || op == "forward_backward" || op == "optim_step" || op == "save") return "model";
  return op == "sample" ? "sampler" : nullptr;
}

steps::Request read_numbered(std::string_view op, StepFields& fields) {
  const std::string id = fields.needed_text(numbered_by(op));
  const int64_t number = fields.request_number();
  if (op == "create_model") return asked::OpenModel{id, number, read_new_adapter(fields)};
  if (op == "load_model") {
    return asked::OpenModel{id, number,
                            asked::SavedAdapter{fields.needed_text("path"), fields.truth("with_optimizer")}};
  }
  if (op == "optim_step") return asked::UseModel{id, number, read_adam_step(fields)};
  if (op == "save") return asked::UseModel{id, number, read_save(fields)};
  if (op == "sample") return asked::Sample{id, number, read_prompt(fields)};
  return asked::UseModel{id, number, read_pass(fields, op == "forward_backward")};
}

steps::Request flawed_request(std::string_view op, StepFields& fields, const asked::Flawed& flaw) {
  const char* key = numbered_by(op);
  const std::string id = fields.needed_text(key);
  const int64_t number = fields.request_number();
  if (key == std::string_view("session")) return asked::OpenModel{id, number, flaw};
  if (op == "sample") return asked::Sample{id, number, flaw};
  return asked::UseModel{id, number, flaw};
}

steps::Request read_describe(StepFields& fields) {
  const std::string model = fields.text_or_empty("model");
  const std::string sampler = fields.text_or_empty("sampler");
  if (!model.empty() && !sampler.empty()) throw InputError("describe takes model or sampler; give one");
  if (!model.empty()) return asked::DescribeModel{model};
  if (!sampler.empty()) return asked::DescribeSampler{sampler};
  return asked::Describe{};
}

StepOperation read_step_operation(std::string_view op, StepFields& fields) {
  if (numbered_by(op) != nullptr) return {read_numbered(op, fields)};
  if (op == "steps") return {asked::Survey{}};
  if (op == "describe") return {read_describe(fields)};
  if (op == "open_session") return {asked::OpenSession{}, {.id_name = "session"}};
  if (op == "heartbeat") return {asked::Heartbeat{fields.needed_text("session")}};
  if (op == "finish_session") return {asked::FinishSession{fields.needed_text("session")}};
  if (op == "create_sampler") {
    return {asked::OpenSampler{fields.needed_text("session"), fields.request_number(),
                               fields.text_or_empty("path"), fields.text_or_empty("base_model")},
            {.id_name = "sampler"}};
  }
  if (op == "await") {
    const auto wait = static_cast<int64_t>(1000 * fields.number("wait", 0, 60).value_or(0));
    return {asked::Await{fields.needed_text("future"), std::chrono::milliseconds(wait)},
            {.is_binary = fields.truth("binary")}};
  }
  if (op == "list_saves") return {asked::ListSaves{fields.text_or_empty("model")}};
  if (op == "delete_save") return {asked::DeleteSave{fields.needed_text("path")}};
  StepOperation files{asked::FindFiles{fields.needed_text("path")}};
  if (op == "read_file") {
    files.form.piece = {fields.needed_text("revision"), fields.needed_text("name"),
                        fields.integer("offset", 0, INT64_MAX).value_or(0)};
  }
  return files;
}

}  // namespace

bool is_step_request(const Json& outline) {
  const auto op = outline.find("op");
  return op != outline.end() && op->is_string() &&
         std::ranges::count(step_operations, op->get_ref<const std::string&>()) > 0;
}

StepOperation read_step_request(std::string_view frame, Asker& asker) {
  const Json outline = unpack_outline(frame);
  if (!is_step_request(outline)) {
    throw FrameTooLarge(
        "the frame has {} bytes, and {} is the most for any but a step or an upload of up to 1 MiB",
        frame.size(), largest_job_request);
  }
  StepFields outer_fields(outline);
  const std::string op = outer_fields.envelope(asker);
  try {
    const Json request = unpack_json(frame, step_limits);
    StepFields fields(request);
    fields.envelope(asker);
    StepOperation operation = read_step_operation(op, fields);
    fields.refuse_the_rest(op);
    return operation;
  } catch (const InputError& error) {
    if (numbered_by(op) == nullptr) throw;
    return {flawed_request(op, outer_fields, {abridged(error.what())})};
  }
}

}  // namespace troupe::service
