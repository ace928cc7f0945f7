#include <fmt/format.h>
#include <spdlog/logger.h>
#include <unistd.h>

#include <charconv>
#include <utility>

#include "api/cli/commands.hpp"
#include "api/cli/json_output.hpp"
#include "api/cli/printable.hpp"
#include "core/error.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "job/setup/job_inputs.hpp"

namespace troupe {
namespace {

// What goes around each run of trained tokens, or a reward model's scored token.
struct Marks {
  std::string_view open;
  std::string_view close;
};

constexpr Marks plain_marks{"[[", "]]"};
constexpr Marks colour_marks{"\x1B[4;32m", "\x1B[0m"};

// Shows ids if there is no tokenizer.
std::string marked_text(const EncodedRow& row, const Tokenizer* tokenizer, Marks marks) {
  // Nothing predicts the first token.
  const auto is_trained = [&](size_t i) {
    if (row.scored) return std::cmp_equal(i, *row.scored);
    return i > 0 && !row.labels.empty() && row.labels[i] != ignored_label;
  };
  const std::span<const int32_t> ids(row.ids);
  std::string text;
  for (size_t first = 0, last = 0; first < ids.size(); first = last) {
    while (last < ids.size() && is_trained(last) == is_trained(first)) ++last;
    const std::span<const int32_t> part = ids.subspan(first, last - first);
    const std::string run = tokenizer != nullptr ? printable(tokenizer->decode_continuation(part))
                                                 : fmt::format("{}", fmt::join(part, " "));
    if (tokenizer == nullptr && first > 0) text += ' ';
    text += is_trained(first) ? fmt::format("{}{}{}", marks.open, run, marks.close) : run;
  }
  return text;
}

struct ShownRow {
  std::string place;
  EncodedRow row;
};

struct ExaminedRows {
  Goal goal = Goal::sft;
  std::vector<ShownRow> rows;
  RowCounts counts;
  std::optional<RowCounts> held_out;
  std::optional<Classes> classes;
  std::optional<Tokenizer> tokenizer;
};

int64_t rows_to_show(std::string_view text) {
  if (text == "all") return std::numeric_limits<int64_t>::max();
  int64_t rows = 0;
  const std::from_chars_result result = std::from_chars(text.begin(), text.end(), rows);
  if (result.ec != std::errc() || result.ptr != text.end() || rows < 0)
    throw InputError("--rows is '{}'; give a whole number, or all", text);
  return rows;
}

// The token after a prompt only holds a place in the store.
EncodedRow as_shown(EncodedRow row, Goal goal) {
  if (goal != Goal::grpo) return row;
  row.ids.pop_back();
  row.labels.clear();
  return row;
}

void examine(const JobRequest& request, JobObserver& observer, int64_t most_rows, ExaminedRows& findings) {
  const Settings settings = parse_settings(request.settings);
  if (!settings.has_training_data())
    throw InputError("dataset_name is missing; give the files, the folder or the hub dataset to show");
  const JobInputs inputs(settings, request,
                         {.scratch = request.environment.temporary_folder(), .need = Need::no_rows},
                         observer);
  DatasetRequest data = inputs.data_request(settings, Split::training, request, observer);
  if (!inputs.data.sources(Split::held_out).empty()) {
    findings.held_out = scan_dataset(inputs.data_request(settings, Split::held_out, request, observer),
                                     [](const auto&...) {});
    data.held_out_rows = findings.held_out->row_checksums;
  }
  findings.goal = data.goal;
  findings.classes = data.classes;
  findings.counts = scan_dataset(data, [&](const Record& record, const EncodedRow& row) {
    if (std::ssize(findings.rows) < most_rows && row.left_out == LeftOut::no)
      findings.rows.push_back({record.place(), as_shown(row, data.goal)});
  });
  for (const std::optional<std::string>& objection :
       {findings.counts.objection, findings.held_out.value_or(RowCounts()).objection}) {
    if (objection) observer.log().warn("training would refuse this data: {}", *objection);
  }
  try {
    findings.tokenizer.emplace(data.model_folder);
  } catch (const InputError& error) {
    // Only rows of input_ids get this far without one.
    observer.log().info("Showing ids, not text: {}", error.what());
  }
}

Json to_json(const RowCounts& counts) {
  Json result{{"format", counts.format},
              {"rows", counts.rows},
              {"tokens", counts.tokens},
              {"targets", counts.targets},
              {"truncated", counts.truncated},
              {"no_target", counts.no_target},
              {"left_out", counts.left_out},
              {"no_end_token", counts.no_end_token ? Json(*counts.no_end_token) : Json()}};
  if (!counts.is_of_mixture()) return result;
  for (const SourceCounts& source : counts.sources) {
    result["sets"].push_back({{"name", source.name},
                              {"format", source.format},
                              {"rows_in_files", source.rows_in_files},
                              {"rows", source.rows},
                              {"tokens", source.tokens},
                              {"targets", source.targets}});
  }
  return result;
}

Json side_to_json(const EncodedRow& side, const ExaminedRows& findings) {
  Json entry;
  entry["text"] = findings.tokenizer ? Json(findings.tokenizer->decode(side.ids)) : Json();
  entry["input_ids"] = side.ids;
  if (side.class_id) {
    entry["token_type_ids"] = side.token_types;
    entry["label"] = side.values.empty() ? Json(*side.class_id) : Json(side.values);
  } else if (side.scored) {
    entry["scored_position"] = *side.scored;
  } else if (findings.goal == Goal::grpo) {
    entry["columns"] = Json::parse(side.note);
  } else {
    entry["labels"] = side.labels;
  }
  if (side.is_desirable) entry["label"] = *side.is_desirable;
  return entry;
}

std::optional<double> margin_of(const EncodedRow& row) {
  if (!row.scored || row.note.empty()) return std::nullopt;
  return Json::parse(row.note).at("margin").get<double>();
}

Json to_json(const ExaminedRows& findings) {
  Json rows = Json::array();
  for (const auto& [place, row] : findings.rows) {
    if (findings.goal == Goal::dpo || findings.goal == Goal::reward) {
      Json& pair = rows.emplace_back(Json{{"place", place},
                                          {"chosen", side_to_json(row, findings)},
                                          {"rejected", side_to_json(row.last_side(), findings)}});
      if (const std::optional<double> margin = margin_of(row)) pair["margin"] = *margin;
      continue;
    }
    for (const EncodedRow* side : row.sides())
      rows.emplace_back(Json{{"place", place}}).update(side_to_json(*side, findings));
  }
  Json result;
  result["rows"] = std::move(rows);
  result["counts"] = to_json(findings.counts);
  if (findings.held_out) result["eval_counts"] = to_json(*findings.held_out);
  if (findings.classes) {
    result["classes"] = findings.classes->names;
    result["problem_type"] = name_of(findings.classes->problem);
  }
  return result;
}

std::string target_of(const EncodedRow& row, const Classes& classes) {
  if (classes.problem == ProblemType::single_label)
    return fmt::format("class {} ({})", *row.class_id, classes.names[*row.class_id]);
  if (classes.problem == ProblemType::regression)
    return fmt::format("target {}", fmt::join(row.values, ", "));
  std::vector<std::string> labels;
  for (size_t id = 0; id < row.values.size(); ++id) {
    if (row.values[id] > 0)
      labels.push_back(classes.names[id] + (row.values[id] < 1 ? fmt::format(" ({})", row.values[id]) : ""));
  }
  return fmt::format("labels [{}]", fmt::join(labels, ", "));
}

std::string other_columns_of(const EncodedRow& prompt) {
  const Json note = Json::parse(prompt.note);
  std::vector<std::string> names;
  for (const auto& column : note.items()) {
    if (column.key() != "prompt") names.push_back(column.key());
  }
  return names.empty() ? "no other column" : fmt::format("with the columns {}", fmt::join(names, ", "));
}

std::string heading_of(const ShownRow& shown, const EncodedRow& side, const ExaminedRows& findings) {
  const EncodedRow& row = shown.row;
  std::string heading = shown.place + ": ";
  if (side.is_desirable) {
    heading += *side.is_desirable ? "desirable, " : "undesirable, ";
  } else if (!row.rejected.empty()) {
    heading += &side == &row ? "chosen, " : "rejected, ";
  }
  heading += fmt::format("{} tokens", side.ids.size());
  if (findings.goal == Goal::grpo) {
    heading += ", " + other_columns_of(side);
  } else if (side.class_id) {
    heading += ", " + target_of(side, *findings.classes);
  } else if (!side.scored) {
    heading += fmt::format(", {} trained", count_targets(side.labels));
  }
  if (const std::optional<double> margin = margin_of(side)) heading += fmt::format(", margin {}", *margin);
  if (side.prompt_is_cut) heading += ", prompt cut";
  if (side.truncated) heading += ", truncated";
  if (findings.goal != Goal::grpo && !row.has_target()) heading += ", dropped";
  if (side.lacks_end) heading += ", no end token";
  return printable(heading);
}

void print(std::string_view title, const RowCounts& counts, Goal goal) {
  const bool has_targets = goal != Goal::grpo && goal != Goal::reward;
  fmt::print("{}{} rows, read as {}\n  {} tokens{}\n  {}\n", title, counts.rows, counts.format, counts.tokens,
             has_targets ? fmt::format(", with {} targets", counts.targets) : "", counts.faults());
  for (const std::string& line : lines_on_sources(counts)) fmt::print("  {}\n", printable(line));
}

void print(const ExaminedRows& findings, Marks marks) {
  if (!findings.classes && findings.goal != Goal::grpo && !findings.rows.empty()) {
    fmt::print("{} tokens look {}like this{}.\n\n", findings.goal == Goal::reward ? "Scored" : "Trained",
               marks.open, marks.close);
  }
  for (const ShownRow& shown : findings.rows) {
    for (const EncodedRow* side : shown.row.sides()) {
      fmt::print("{}\n{}\n\n", heading_of(shown, *side, findings),
                 marked_text(*side, findings.tokenizer ? &*findings.tokenizer : nullptr, marks));
    }
  }
  print("", findings.counts, findings.goal);
  if (findings.held_out) print("Held out: ", *findings.held_out, findings.goal);
}

}  // namespace

void run_command(const DataCommand& command, const Environment& environment) {
  const int64_t most_rows = rows_to_show(command.rows);
  ExaminedRows findings;
  on_console(command.settings(), environment, [&](JobRequest& request, JobObserver& observer) {
    examine(request, observer, most_rows, findings);
  });
  const bool has_colour =
      ::isatty(STDOUT_FILENO) != 0 && environment.get("TERM") != "dumb" && !environment.get("NO_COLOR");
  command.json ? print_json(to_json(findings)) : print(findings, has_colour ? colour_marks : plain_marks);
}

}  // namespace troupe
