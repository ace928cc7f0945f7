#include "tests/fuzz/targets/parsers.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "actors/service/requests/request_fields.hpp"
#include "actors/service/requests/step_requests.hpp"
#include "actors/service/sharing/file_requests.hpp"
#include "actors/service/sharing/place_record.hpp"
#include "actors/service/slurm/slurm_text.hpp"
#include "api/tinker/addresses.hpp"
#include "api/tinker/api_keys.hpp"
#include "api/tinker/json_requests.hpp"
#include "api/tinker/protobuf_bodies.hpp"
#include "config/resolution.hpp"
#include "config/yaml_tree.hpp"
#include "io/chat/chat_template.hpp"
#include "io/checkpoint/manifest.hpp"
#include "io/checksum.hpp"
#include "io/data/files/record_reader.hpp"
#include "io/data/formats/row_json.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/weights/safetensors_header.hpp"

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

void read_rows(const Path& file) {
  RecordReader reader({file});
  while (const std::optional<Record> record = reader.next()) parse_row(record->json);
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
