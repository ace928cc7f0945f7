#include "tests/fuzz/targets/parsers.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "actors/service/requests/request_fields.hpp"
#include "actors/service/requests/step_requests.hpp"
#include "actors/service/sharing/file_requests.hpp"
#include "actors/service/sharing/place_record.hpp"
#include "actors/service/slurm/run_folder.hpp"
#include "actors/service/slurm/slurm_text.hpp"
#include "actors/steps/front/save_record.hpp"
#include "api/dashboard/completions.hpp"
#include "api/tinker/addresses.hpp"
#include "api/tinker/api_keys.hpp"
#include "api/tinker/json_requests.hpp"
#include "api/tinker/protobuf_bodies.hpp"
#include "comm/call_check.hpp"
#include "comm/control/curve_keys.hpp"
#include "comm/control/machine_protocol.hpp"
#include "comm/cuda_entry.hpp"
#include "config/declarations.hpp"
#include "config/resolution.hpp"
#include "config/yaml_tree.hpp"
#include "io/chat/chat_template.hpp"
#include "io/chat/template_files.hpp"
#include "io/checkpoint/manifest.hpp"
#include "io/checksum.hpp"
#include "io/data/dataset.hpp"
#include "io/data/files/dataset_layout.hpp"
#include "io/data/files/record_reader.hpp"
#include "io/data/formats/row_json.hpp"
#include "io/data/row_spool.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/weights/decoded_tensors.hpp"
#include "io/weights/safetensors_header.hpp"
#include "io/weights/shard_index.hpp"
#include "job/output/history.hpp"
#include "job/output/objective_state.hpp"
#include "model/families/families.hpp"
#include "model/sampling/stop_ids.hpp"
#include "model/weights/model_folder.hpp"
#include "model/weights/peft.hpp"
#include "tests/fuzz/targets/http_peers.hpp"

namespace troupe::test {
namespace {

using Path = std::filesystem::path;

// Whoever forges a manifest can also give it the right checksum.
void read_manifest(const Path& file) {
  Json json = read_json_object(file);
  json.erase("checksum");
  const std::string text = json.dump();
  json["checksum"] = checksum_text(checksum_of(std::as_bytes(std::span(text))));
  write_json(file, json);
  Manifest::read(file.parent_path());
}

void read_tokenizer(const Path& file) {
  const Tokenizer tokenizer(file.parent_path());
  const std::string text = "Hello,  wörld! 123 日本\n<s>it's";
  tokenizer.decode(tokenizer.encode_with_spans(text, true).ids);
  tokenizer.encode_segments(text, "a pair", 12);
}

void read_template(const Path& file) {
  const Json messages =
      Json::parse(R"([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": " é"}])");
  ChatTemplate(file, {{"eos_token", "</s>"}}).render_with_spans({messages});
}

// A few bytes of Parquet or Arrow can stand for billions of rows.
void read_rows(const Path& file) {
  RecordReader reader({file}, {.arrow_module = TROUPE_ARROW_MODULE});
  while (const std::optional<Record> record = reader.next()) {
    parse_row(record->json);
    if (record->line == 0 && record->number > 1000) return;
  }
}

void read_settings(const std::string& name, const Path& file) {
  resolve_settings({{"model_name_or_path", {"model", "the test"}}, {name, {file, "the test"}}}, 1, 2);
}

void read_request(const Path& file) {
  const Json request = unpack_json(read_file(file), {1 << 20, 16, 1000});
  pack_json(request);
  service::RequestFields fields(request);
  fields.integer("version", 1, 1);
  fields.text("op", 32);
  fields.number("wait", 0, 60);
  fields.settings("job");
  fields.refuse_the_rest("submit");
}

template <class Variant>
void refuse_if_flawed(const Variant& part) {
  if (const auto* flawed = std::get_if<steps::request::Flawed>(&part)) throw InputError("{}", flawed->reason);
}

// The first line is the route, and the rest the body.
void read_tinker_json(const Path& file) {
  const std::string text = read_file(file);
  const size_t end = text.find('\n');
  const std::string route = end == std::string::npos ? "asample" : text.substr(0, end);
  const std::optional<steps::Request> request = tinker::read_json_request(route, text.substr(end + 1));
  if (!request) throw InputError("there is no such route");
  if (const auto* opening = std::get_if<steps::request::OpenModel>(&*request))
    refuse_if_flawed(opening->from);
  if (const auto* use = std::get_if<steps::request::UseModel>(&*request)) refuse_if_flawed(use->what);
  if (const auto* sample = std::get_if<steps::request::Sample>(&*request)) refuse_if_flawed(sample->what);
}

void read_tinker_url(const Path& file) {
  const std::string url = read_file(file);
  TROUPE_ASSERT(!tinker::LinkSigner().grant(url, 0));
  tinker::path_segments(url);
  if (tinker::query_count(url.substr(url.find('?') + 1), "limit", 0) == 0)
    throw InputError("it has no limit");
}

void read_step_frame(const Path& file) {
  service::Asker asker;
  const steps::Request request = service::read_step_request(read_file(file), asker).request;
  if (const auto* opening = std::get_if<steps::request::OpenModel>(&request)) refuse_if_flawed(opening->from);
  if (const auto* use = std::get_if<steps::request::UseModel>(&request)) refuse_if_flawed(use->what);
  if (const auto* sample = std::get_if<steps::request::Sample>(&request)) refuse_if_flawed(sample->what);
}

void read_file_frame(const Path& file) {
  service::Asker asker;
  service::read_file_request(read_file(file), asker);
}

void read_slurm_text(const Path& file) {
  const std::string printed = read_file(file);
  service::slurm::read_start_time(printed);
  for (const service::slurm::QueueEntry& entry : service::slurm::read_queue(printed, "troupe-"))
    entry.phase();
  service::slurm::read_address(printed, "n1");
}

// The first line names one of the files that lie together, and the rest becomes that file. Without such a
// line, all becomes the first of them. Returns its name.
std::string unpack(const Path& file, std::initializer_list<std::string_view> names) {
  const std::string text = read_file(file);
  const std::string first_line = text.substr(0, text.find('\n'));
  const bool is_named = std::ranges::count(names, first_line) > 0;
  const std::string name = is_named ? first_line : std::string(*names.begin());
  write_file(file.parent_path() / name,
             is_named ? text.substr(std::min(first_line.size() + 1, text.size())) : text);
  return name;
}

void copy_fixture(const Path& fixture, const Path& to) {
  write_file(to, read_file(TROUPE_FIXTURES / fixture));
}

// Peers' frames are refused with a RunError. Any of the decoders may take this one.
template <class... Decoders>
void read_control_frame(const Path& file, Decoders... decoders) {
  const std::string frame = read_file(file);
  const auto takes = [&](auto decode) {
    try {
      decode(frame);
      return 1;
    } catch (const RunError&) {
      return 0;
    }
  };
  if ((takes(decoders) + ...) == 0) throw InputError("it is no message");
}

void read_rank_message(const Path& file) {
  read_control_frame(file, control::decode_report, control::decode_order, control::decode_survey,
                     control::decode_calls);
}

void read_machine_message(const Path& file) {
  read_control_frame(file, machines::decode_report, machines::decode_order, machines::decode_read_snapshot,
                     machines::decode_snapshot_bytes);
}

void read_model_config(const Path& file) {
  const ModelConfig config = ModelConfig::read(file);
  stop_ids(file.parent_path(), nullptr);
  make_model(config);
  row_needs_of(config);
}

void read_adapter_config(const Path& file) {
  const Path model = Path(TROUPE_FIXTURES) / "models/llama";
  std::filesystem::create_symlink(model / "adapter" / adapter_weights_name,
                                  file.parent_path() / adapter_weights_name);
  base_revision(file.parent_path(), "llama");
  read_adapter(file.parent_path(), ModelConfig::read(model / "config.json"));
}

void read_quantised(const Path& file) {
  const TensorFiles files(file.parent_path());
  const DecodedTensors tensors(files);
  for (const std::string& name : tensors.names()) {
    if (tensors.scheme_of(name).empty()) continue;
    const Box whole = tensors.info(name).whole();
    std::vector<float> values(whole.size());
    tensors.read(name, whole, View::vector(values.data(), DType::f32, whole.size()));
  }
}

void read_tokenizer_config(const Path& file) {
  const Path folder = file.parent_path();
  if (unpack(file, {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.txt"}) ==
      "vocab.txt") {
    write_file(folder / "tokenizer_config.json", R"({"tokenizer_class": "BertTokenizer"})");
  } else {
    copy_fixture("hostile/tokenizer/sound-bpe", folder / "tokenizer.json");
  }
  read_tokenizer(file);
  if (chat::has_template(folder)) chat::find_templates(folder);
}

void read_outline(const Path& file) {
  write_files(ModelOutline::folder_in(file.parent_path()),
              {{"outline.json", read_file(file)}, {"config.json", ""}});
  ModelOutline::read(file.parent_path());
}

// The input is the state, and gets the right fingerprints and checksum.
void read_objective_state(const Path& file) {
  Manifest run{.data = {{"rows", "4"}}};
  for (const Declaration& setting : declarations()) run.settings.emplace(setting.name, "");
  const Path kept = file.parent_path() / ObjectiveState::file_name;
  ObjectiveState().write(file.parent_path(), run);
  Json state = read_json_object(file);
  state["fingerprints"] = read_json_object(kept)["state"]["fingerprints"];
  write_json(kept, {{"checksum", checksum_text(checksum_of_text(state.dump()))}, {"state", state}});
  if (!ObjectiveState::read(file.parent_path(), run)) throw InputError("it is damaged");
}

// The first line is a manifest's history, and the rest a part of the log, which gets the right checksum.
void read_history(const Path& file) {
  const std::string text = read_file(file);
  const size_t end = std::min(text.find('\n'), text.size());
  Json state = parse_json_or_null(text.substr(0, end));
  if (!state.is_object()) throw InputError("no manifest would hold it");
  const std::string part = text.substr(std::min(end + 1, text.size()));
  write_file(file.parent_path() / "log-00000.jsonl", part);
  state.emplace("log_parts", Json::array({checksum_text(checksum_of_text(part))}));
  static const Settings settings =
      parse_settings(resolve_settings({{"model_name_or_path", {"model", "the test"}}}, 1, 1));
  const StepSchedule schedule(settings, {.train_rows = 100});
  History(schedule, 1, false).take_up(state.dump(), file.parent_path());
}

void read_dataset_layout(const Path& file) {
  const std::string name = unpack(file, {"README.md", "dataset_dict.json", "state.json"});
  FileListing files{name,
                    "data/test-00000-of-00001.parquet",
                    "data/train-00000-of-00001.parquet",
                    "rows.arrow",
                    "train/rows.arrow",
                    "train/state.json"};
  std::ranges::sort(files);
  files_of_split("a dataset", files,
                 [&](const std::string& wanted) {
                   return wanted == name ? read_file(file.parent_path() / name)
                                         : R"({"_data_files": [{"filename": "rows.arrow"}]})";
                 },
                 {});
}

DatasetRequest request_with_tokenizer(const Path& folder) {
  copy_fixture("hostile/tokenizer/sound-bpe", folder / "tokenizer.json");
  write_files(folder, {{"tokenizer_config.json", R"({"eos_token": "<s>"})"},
                       {"chat_template.jinja",
                        "{% for turn in messages %}H{{ turn.content }}<s>{% endfor %}{% if "
                        "add_generation_prompt %}H{% endif %}"}});
  DatasetRequest request;
  request.model_folder = folder;
  request.vocabulary_size = 10;
  request.max_length = 32;
  request.max_completion_length = 8;
  return request;
}

void read_row_formats(const Path& file) {
  const std::string name =
      unpack(file, {"dpo.jsonl", "kto.jsonl", "grpo.jsonl", "sft.jsonl", "classes.jsonl"});
  DatasetRequest request = request_with_tokenizer(file.parent_path());
  request.sources = {{name, {file.parent_path() / name}}};
  request.goal = name == "dpo.jsonl"    ? Goal::dpo
                 : name == "kto.jsonl"  ? Goal::kto
                 : name == "grpo.jsonl" ? Goal::grpo
                                        : Goal::sft;
  if (name == "classes.jsonl") request.classes = find_classes(request, {}, false);
  scan_dataset(request, [](const Record& /*record*/, const EncodedRow& /*row*/) {});
}

void read_spool(const Path& file) {
  GrowingStore store(file.parent_path(), false);
  const RowSpool spool(request_with_tokenizer(file.parent_path()), file.parent_path(), store, {0, 100},
                       RowSpool::Earlier::take_up);
  if (spool.is_empty()) throw InputError("it has no row");
}

void read_completions(const Path& file) {
  if (dashboard::latest_completions(file.parent_path()).empty()) throw InputError("it has no completion");
}

// A RunFolder refuses a file with any std::exception.
void read_slurm_run(const Path& file) {
  const std::string name =
      unpack(file, {"status.json", "job.json", "orders.json", "machines.json", "events.jsonl"});
  const service::slurm::RunFolder folder(file.parent_path());
  try {
    folder.job();
    folder.orders();
    folder.status();
    if (name == "machines.json") folder.machines();
    std::vector<service::JobEvent> events;
    if (name == "events.jsonl")
      folder.read_events(0, File(folder.path() / name, File::Mode::read).size(), events);
  } catch (const std::exception& error) {
    throw InputError("{}", error.what());
  }
}

struct Parser {
  const char* file_name;
  void (*read)(const Path& file);
};

const std::map<std::string_view, Parser> parsers{
    {"safetensors",
     {"model.safetensors",
      [](const Path& file) {
        read_safetensors_header({file, File::Mode::read});
      }}},
    {"manifest", {Manifest::file_name, read_manifest}},
    {"tokenizer", {"tokenizer.json", read_tokenizer}},
    {"template", {"chat_template.jinja", read_template}},
    {"deepspeed", {"ds.json", [](const Path& file) { read_settings("deepspeed", file); }}},
    {"yaml", {"job.yaml", [](const Path& file) { read_yaml(read_file(file), file); }}},
    {"csv", {"rows.csv", read_rows}},
    {"json", {"rows.json", read_rows}},
    {"request", {"frame", read_request}},
    {"step_request", {"frame", read_step_frame}},
    {"file_request", {"frame", read_file_frame}},
    {"client_places", {"client_places.json", [](const Path& file) { service::PlaceRecord::read(file); }}},
    {"slurm_text", {"printed", read_slurm_text}},
    {"tinker_pass",
     {"body", [](const Path& file) { refuse_if_flawed(tinker::read_pass(read_file(file)).what); }}},
    {"tinker_json", {"body", read_tinker_json}},
    {"tinker_keys", {"tinker_api_key", [](const Path& file) { tinker::read_key_lines(file); }}},
    {"tinker_url", {"url", read_tinker_url}},
    {"save_path", {"path", [](const Path& file) { steps::front::SavePath::parse(read_file(file), {}); }}},
    {"rank_message", {"frame", read_rank_message}},
    {"machine_message", {"frame", read_machine_message}},
    {"certificate", {"client.key_secret", [](const Path& file) { read_secret_certificate(file); }}},
    {"job_file", {"job.yaml", [](const Path& file) { read_settings("config", file); }}},
    {"accelerate", {"accelerate.yaml", [](const Path& file) { read_settings("config_file", file); }}},
    {"model_config", {"config.json", read_model_config}},
    {"adapter_config", {adapter_config_name, read_adapter_config}},
    {"shard_index", {shard_index_name, [](const Path& file) { ShardIndex::read(file); }}},
    {"quantised", {single_weights_name, read_quantised}},
    {"tokenizer_config", {"packed", read_tokenizer_config}},
    {"outline", {"outline.json", read_outline}},
    {"objective_state", {"state.json", read_objective_state}},
    {"history", {"packed", read_history}},
    {"dataset_layout", {"packed", read_dataset_layout}},
    {"row_formats", {"packed", read_row_formats}},
    {"spool", {RowSpool::file_name, read_spool}},
    {"completions", {"completions.jsonl", read_completions}},
    {"slurm_run", {"packed", read_slurm_run}},
    {"columnar", {"rows.parquet", read_rows}},
    {"save_record",
     {steps::front::SaveRecord::file_name,
      [](const Path& file) { steps::front::SaveRecord::read(file.parent_path(), {}); }}},
    {"http_requests", {"sent", read_http_requests}},
    {"hub_model", {"replies", read_hub_model_replies}},
    {"hub_dataset", {"replies", read_hub_dataset_replies}},
    {"mlflow", {"replies", read_mlflow_replies}},
};

}  // namespace

bool parses(std::string_view parser, std::string_view bytes) {
  const auto& [file_name, read] = parsers.at(parser);
  const TemporaryFolder folder(std::filesystem::temp_directory_path());
  write_file(folder.path() / file_name, bytes);
  try {
    read(folder.path() / file_name);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace troupe::test
