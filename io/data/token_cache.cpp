#include "io/data/token_cache.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/checksum.hpp"
#include "io/input_file.hpp"
#include "io/tokenizer/tokenizer_edits.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

// Each of these gives the fields that are encoded of a struct, which may be const.

template <class Options>
auto option_fields(Options& o) {
  return std::tie(o.sources, o.mixture_seed, o.split, o.held_out_rows, o.held_out_length, o.template_origin,
                  o.vocabulary_size, o.positions, o.end_ids, o.max_length, o.max_length_is_context,
                  o.text_field, o.columns, o.ignored_columns, o.completion_only_loss, o.assistant_only_loss,
                  o.allow_dropped_content, o.continues_format_1, o.classes, o.ignores_labels, o.problem_type,
                  o.has_vision_tower, o.goal, o.max_prompt_length, o.max_completion_length,
                  o.scoring.scores_last_token, o.scoring.padding_id);
}

template <class Question>
auto key_fields(Question& q) {
  return std::tuple_cat(option_fields(q.request), std::tie(q.model_labels, q.model_has_head));
}

template <class Question>
auto question_fields(Question& q) {
  return std::tuple_cat(key_fields(q), std::tie(q.request.model_folder, q.request.threads,
                                                q.request.arrow_module, q.folder, q.program));
}

template <class Answer>
auto answer_fields(Answer& a) {
  auto& c = a.counts;
  return std::tie(a.key, a.is_new, a.error, a.warnings, a.classes, a.places, a.store_checksum, c.format,
                  c.rows, c.tokens, c.targets, c.truncated, c.no_target, c.left_out, c.no_end_token,
                  c.longest, c.longest_place, c.end_targets, c.added_targets, c.eos_target, c.row_checksums,
                  c.differs_from_format_1, c.sources);
}

template <class Source>
auto source_fields(Source& s) {
  return std::tie(s.name, s.files, s.columns, s.weight, s.is_test_split);
}

template <class Counts>
auto source_count_fields(Counts& c) {
  return std::tie(c.name, c.format, c.rows_in_files, c.rows, c.tokens, c.targets);
}

template <class... Fields>
json encoded_fields(const std::tuple<Fields&...>& fields);
template <class... Fields>
void decode_fields_of(const json& list, const std::tuple<Fields&...>& fields);

template <class T>
json encoded(const T& field) {
  return field;
}
json encoded(const fs::path& path) { return path.string(); }
json encoded(const Classes& classes) {
  return json::array({classes.names, classes.token_types, classes.labels_are_names, classes.rename_head,
                      classes.problem, classes.lists_hold_ids});
}
json encoded(const std::vector<fs::path>& paths) {
  return std::vector<std::string>(paths.begin(), paths.end());
}
json encoded(const std::vector<DataSource>& sources) {
  json list = json::array();
  for (const DataSource& source : sources) list.push_back(encoded_fields(source_fields(source)));
  return list;
}
json encoded(const std::vector<SourceCounts>& sources) {
  json list = json::array();
  for (const SourceCounts& source : sources) list.push_back(encoded_fields(source_count_fields(source)));
  return list;
}
template <class T>
json encoded(const std::optional<T>& field) {
  return field ? encoded(*field) : json();
}

template <class T>
void decode_into(T& field, const json& value) {
  value.get_to(field);
}
void decode_into(fs::path& path, const json& value) { path = value.get<std::string>(); }
void decode_into(Classes& classes, const json& value) {
  classes = {value.at(0), value.at(1), value.at(2), value.at(3), value.at(4), value.at(5)};
}
void decode_into(std::vector<fs::path>& paths, const json& list) {
  for (const json& path : list) decode_into(paths.emplace_back(), path);
}
void decode_into(std::vector<DataSource>& sources, const json& list) {
  for (const json& source : list) decode_fields_of(source, source_fields(sources.emplace_back()));
}
void decode_into(std::vector<SourceCounts>& sources, const json& list) {
  for (const json& source : list) decode_fields_of(source, source_count_fields(sources.emplace_back()));
}
template <class T>
void decode_into(std::optional<T>& field, const json& value) {
  if (!value.is_null()) decode_into(field.emplace(), value);
}

template <class... Fields>
json encoded_fields(const std::tuple<Fields&...>& fields) {
  return std::apply([](const auto&... field) { return json::array({encoded(field)...}); }, fields);
}

template <class... Fields>
void decode_fields_of(const json& list, const std::tuple<Fields&...>& fields) {
  size_t next = 0;
  std::apply([&](auto&... field) { (decode_into(field, list.at(next++)), ...); }, fields);
}

// msgpack, since paths need not be UTF-8.
template <class... Fields>
std::string encode_fields(const std::tuple<Fields&...>& fields) {
  std::string bytes;
  json::to_msgpack(encoded_fields(fields), bytes);
  return bytes;
}

template <class... Fields>
void decode_fields(std::string_view bytes, const std::tuple<Fields&...>& fields) {
  decode_fields_of(json::from_msgpack(bytes), fields);
}

std::string stamps_of(const std::vector<fs::path>& files) {
  std::string stamps;
  for (const fs::path& file : files) stamps += File(file, File::Mode::read).stamp();
  return stamps;
}

std::string key_of(const DataQuestion& question, const std::vector<fs::path>& files) {
  const DatasetRequest& request = question.request;
  uint64_t key = checksum_of_text(encode_fields(key_fields(question)));
  const auto add = [&](std::string_view text) { key = checksum_of_text(text, key); };
  if (is_file(question.program)) add(File(question.program, File::Mode::read).stamp());
  for (const auto& [name, bytes] : read_tokenizer_files(request.model_folder)) {
    add(name.string());
    add(bytes);
  }
  // A tokenizer takes its defaults from there.
  if (is_file(request.model_folder / "config.json"))
    add(read_input_file(request.model_folder / "config.json"));
  for (const fs::path& path : files) {
    const File file(path, File::Mode::read);
    add(checksum_text(checksum_of(file, [&] {
      if (request.on_progress) request.on_progress(0, file.size());
    })));
  }
  return checksum_text(key);
}

// The answer's file begins with the checksum of the rest.
std::optional<DataAnswer> look_up(const DataQuestion& question, const std::string& key) {
  try {
    const std::string bytes = read_file(question.folder / (key + ".answer"));
    const std::string_view rest = std::string_view(bytes).substr(key.size());
    if (!bytes.starts_with(checksum_text(checksum_of_text(rest)))) return std::nullopt;
    DataAnswer kept = DataAnswer::decode(rest);
    kept.key = key;
    kept.is_new = false;
    if (question.model_labels ||
        checksum_of(File(question.folder / (key + ".tokens"), File::Mode::read)) == kept.store_checksum)
      return kept;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // An entry that is missing or damaged is made again.
  }
  return std::nullopt;
}

DataAnswer read_anew(const DataQuestion& question, const std::string& key) {
  DataAnswer found{.key = key};
  DatasetRequest request = question.request;
  request.on_warning = [&](const std::string& warning) { found.warnings.push_back(warning); };
  if (question.model_labels) {
    found.classes = find_classes(request, *question.model_labels, question.model_has_head);
    return found;
  }
  // A rank of a killed job may still be reading a file of that name.
  const fs::path path = question.folder / (key + ".tokens");
  fs::remove(path);
  Dataset dataset = read_dataset(request, File(path, File::Mode::replace));
  found.counts = std::move(dataset.counts);
  found.places = dataset.places.encode();
  found.store_checksum = checksum_of(dataset.store.file());
  return found;
}

DataAnswer find_or_read(const DataQuestion& question) {
  std::vector<fs::path> files;
  for (const DataSource& source : question.request.sources)
    files.insert(files.end(), source.files.begin(), source.files.end());
  const std::string stamps = stamps_of(files);
  const std::string key = key_of(question, files);
  if (std::optional<DataAnswer> kept = look_up(question, key)) {
    if (question.request.on_progress) question.request.on_progress(1, 1);
    return std::move(*kept);
  }
  try {
    DataAnswer found = read_anew(question, key);
    if (stamps_of(files) != stamps)
      throw InputError("{} changed while it was being read; start the job once it is written",
                       question.request.name());
    const std::string bytes = found.encode();
    write_file(question.folder / (key + ".answer"), checksum_text(checksum_of_text(bytes)) + bytes);
    return found;
  } catch (...) {
    std::error_code ignored;
    for (const char* ending : {".answer", ".tokens"}) fs::remove(question.folder / (key + ending), ignored);
    throw;
  }
}

}  // namespace

DataQuestion DataQuestion::decode(std::string_view bytes) {
  DataQuestion question;
  decode_fields(bytes, question_fields(question));
  return question;
}

std::string DataQuestion::encode() const { return encode_fields(question_fields(*this)); }

DataAnswer DataAnswer::decode(std::string_view bytes) {
  DataAnswer answer;
  decode_fields(bytes, answer_fields(answer));
  return answer;
}

std::string DataAnswer::encode() const { return encode_fields(answer_fields(*this)); }

DataAnswer answer(const DataQuestion& question) {
  try {
    return find_or_read(question);
  } catch (const InputError& error) {
    return {.error = error.what()};
  } catch (const RunError& error) {
    return {.error = fmt::format("cannot keep the tokens of {} in output_dir, at 8 bytes each: {}",
                                 question.request.name(), error.what())};
  }
}

}  // namespace troupe
