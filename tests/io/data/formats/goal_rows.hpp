// Rows for an objective other than fine-tuning, with a small chat model's tokenizer.
#pragma once

#include <nlohmann/json.hpp>

#include "io/json_file.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "tests/io/data/dataset_fixture.hpp"

namespace troupe::test {

class GoalRows : public DatasetTest {
 protected:
  using Texts = std::vector<std::string>;

  GoalRows() {
    use_tokenizer("qwen2");
    scratch.write("tokenizer_config.json", R"({"eos_token": "<|end|>"})");
    scratch.write("chat_template.jinja",
                  "{% if tools %}{{ tools[0].name }}!{% endif %}{{ mood }}"
                  "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<|end|>{% endfor %}"
                  "{% if add_generation_prompt %}assistant:\n{% endif %}");
  }

  void use_tokenizer(std::string_view family) { request.model_folder = write_patched(scratch, family, "{}"); }

  static Json turn(std::string_view role, std::string_view content) {
    return {{"role", role}, {"content", content}};
  }

  static int64_t prompt_of(const Row& row) { return std::ranges::count(row.labels, ignored_label); }

  // Also keeps the notes.
  Rows read_with_notes(std::string_view bytes) {
    write_file(dataset_path, bytes);
    warnings.clear();
    const TokenStore store = read_store();
    notes.clear();
    for (int64_t row = 0; row < store.rows(); ++row) {
      const std::string note = store.read_note(row);
      notes.push_back(note.empty() ? Json() : Json::parse(note));
    }
    return rows_of(store);
  }

  // Each row as "prompt|answer".
  Texts texts_of(std::string_view bytes) {
    const Tokenizer tokenizer(request.model_folder);
    Texts texts;
    for (const Row& row : read_with_notes(bytes)) {
      const std::span<const int32_t> ids(row.ids);
      texts.push_back(tokenizer.decode(ids.first(prompt_of(row))) + "|" +
                      tokenizer.decode(ids.subspan(prompt_of(row))));
    }
    return texts;
  }

  testing::AssertionResult has_warned(std::initializer_list<std::string_view> parts) const {
    for (const std::string& warning : warnings) {
      if (std::ranges::all_of(parts,
                              [&](std::string_view part) { return warning.find(part) != std::string::npos; }))
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << testing::PrintToString(warnings);
  }

  // Reads the rows as a held-out set, which later readings then leave out.
  void hold_out(std::string_view bytes) {
    request.split = Split::held_out;
    read(bytes);
    request.split = Split::training;
    request.held_out_rows = counts.row_checksums;
  }

  std::vector<Json> notes;
};

}  // namespace troupe::test
