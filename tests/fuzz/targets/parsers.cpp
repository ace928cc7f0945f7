#include "tests/fuzz/targets/parsers.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "actors/service/request_fields.hpp"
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
