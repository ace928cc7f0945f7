// Pairs and labelled answers.
#include <fmt/format.h>

#include <random>

#include "tests/io/data/formats/goal_rows.hpp"

namespace troupe::test {
namespace {

class AnswerRows : public GoalRows {
 protected:
  AnswerRows() { request.goal = Goal::dpo; }

  static std::string pair(const Json& prompt, const Json& chosen, const Json& rejected,
                          const Json& more = Json::object()) {
    Json row{{"prompt", prompt}, {"chosen", chosen}, {"rejected", rejected}};
    row.update(more);
    return row.dump() + "\n";
  }

  static Json list(std::initializer_list<Json> turns) { return std::vector<Json>(turns); }

  const Json question = turn("user", "When?");
  const Json good = turn("assistant", "Six.");
  const Json bad = turn("assistant", "No.");
  const std::string sound = pair("When?\n", "Six.", "No.");
  const Texts as_text{"When?\n|Six.<|end|>", "When?\n|No.<|end|>"};
  const Texts as_chat{"user:\nWhen?<|end|>assistant:\n|Six.<|end|>",
                      "user:\nWhen?<|end|>assistant:\n|No.<|end|>"};
};

TEST_F(AnswerRows, TextHasAGivenOrAnImplicitPrompt) {
  EXPECT_EQ(texts_of(sound), as_text);
  EXPECT_EQ(counts.rows, 1);
  EXPECT_EQ(counts.end_targets, Ids{end_id});
  EXPECT_EQ(places.describe({0, 1}), dataset_path.string() + ":1, 1");
  EXPECT_EQ(texts_of(pair({}, "When?\nSix.<|end|>", "When?\nNo.")), as_text);
  EXPECT_EQ(texts_of(pair({}, "A: yes", "A: no")), (Texts{"A:| yes<|end|>", "A:| no<|end|>"}));
  EXPECT_EQ(texts_of(pair({}, "1\né", "1\nè")), (Texts{"1\n|é<|end|>", "1\n|è<|end|>"}));
  EXPECT_EQ(texts_of(pair({}, "1\n2", "1\n2\n3")), (Texts{"1\n|2<|end|>", "1\n|2\n3<|end|>"}));
  EXPECT_EQ(texts_of(pair("", "1\n", "2\n")), (Texts{"1|\n<|end|>", "2|\n<|end|>"}));
}

TEST_F(AnswerRows, EveryFormOfAConversationGivesTheSameTokens) {
  const Json shared_question{{"from", "human"}, {"value", "When?"}};
  const Json shared_good{{"from", "gpt"}, {"value", "Six."}};
  const Json shared_bad{{"from", "gpt"}, {"value", "No."}};
  const Json whole_good = list({question, good});
  const Json whole_bad = list({question, bad});
  for (const std::string& row : {
           pair(list({question}), list({good}), list({bad})),
           pair(list({question}), "Six.", "No."),
           pair(list({question}), whole_good, whole_bad),
           pair("When?", list({good}), list({bad})),
           pair("When?", whole_good.dump(), whole_bad.dump()),
           pair("When?", whole_good, whole_bad, {{"messages", whole_good}, {"score_chosen", 8.5}}),
           pair({}, whole_good, whole_bad, {{"messages", whole_good}}),
           pair({}, list({shared_question, shared_good}), list({shared_question, shared_bad})),
           pair({}, shared_good, shared_bad, {{"conversations", list({shared_question})}}),
           pair({}, "Six.", "No.", {{"instruction", "When?"}, {"input", ""}}),
           pair({}, "Six.", "No.", {{"user", "When?"}}),
       })
    EXPECT_EQ(texts_of(row), as_chat) << row;
  const Json extras{{"tools", list({{{"name", "tide"}}})}, {"chat_template_kwargs", {{"mood", "calm"}}}};
  EXPECT_EQ(texts_of(pair({}, whole_good, whole_bad, extras)).at(1), "tide!calm" + as_chat[1]);
}

TEST_F(AnswerRows, ATemplateGetsNoFurtherEndToken) {
  scratch.write("chat_template.jinja", "{% for m in messages %}{{ m.content }}\n{% endfor %}");
  EXPECT_EQ(texts_of(pair(list({question}), "Six.", "No.")), (Texts{"When?\n|Six.\n", "When?\n|No.\n"}));
  EXPECT_EQ(counts.no_end_token, 1);
}

TEST_F(AnswerRows, NoPartOfAPromptIsLost) {
  const std::string orca = pair({}, "Six.", "No.", {{"system", "Be brief."}, {"question", "When?"}});
  EXPECT_TRUE(refuses_file(orca, {":1", "user=question"}));
  EXPECT_TRUE(refuses_file(pair("Why?", list({question, good}), list({question, bad})),
                           {":1", "'prompt'", "never see"}));
  EXPECT_TRUE(refuses_file(pair({}, list({good}), list({bad})), {":1", "no prompt"}));
  EXPECT_TRUE(refuses_file(
      pair("When?", list({{{"role", "assistant"}, {"content", "Six."}, {"weight", 0}}}), list({bad})),
      {"'chosen'", "not to be learned"}));
  request.columns = {"user=question"};
  EXPECT_EQ(texts_of(orca).at(0), "system:\nBe brief.<|end|>" + as_chat[0]);
}

TEST_F(AnswerRows, PairsThatTeachNothingAreCountedAndLeftOut) {
  request.max_length = 20;
  const std::string filler = repeated("1\n", 20);
  const std::string equal = pair("When?\n", "Six.", "Six.<|end|>");
  EXPECT_EQ(texts_of(sound + equal + pair("a\n", filler + "b", filler + "c") + pair(filler, "b", "c")),
            as_text);
  EXPECT_EQ(counts.rows, 4);
  EXPECT_TRUE(has_warned({"left out 2 of 4", "both sides", ":2"}));
  EXPECT_TRUE(has_warned({"dropped 1 of 4", ":4", "max_length 20"}));
  EXPECT_TRUE(refuses_file(equal, {":1", "both sides", "none remains"}));
  request.max_length_is_context = true;
  for (const Goal goal : {Goal::dpo, Goal::kto, Goal::reward}) {
    request.goal = goal;
    const std::string too_long = pair("a\n", filler + "b", filler + "c");
    EXPECT_TRUE(refuses_file(sound + too_long, {":2", "1 of 2", "--max_length 20"}));
    EXPECT_EQ(read(repeated(sound, 9) + too_long).size(), 18);
  }
}

TEST_F(AnswerRows, ALongPromptKeepsItsVeryEnd) {
  request.max_length = 20;
  request.max_length_is_context = true;
  request.max_prompt_length = 2;
  EXPECT_EQ(texts_of(pair(repeated("1\n", 40000) + "2\n", "Six.", "No.")).at(0), "2\n|Six.<|end|>");
  EXPECT_EQ(counts.truncated, 1);
}

TEST_F(AnswerRows, HeldOutPairsAreLeftOut) {
  hold_out(pair("When?\n", "Six.", "Never."));
  EXPECT_EQ(texts_of(pair("When?\n", "Six.", "Never.") + sound), as_text);
  request.goal = Goal::kto;
  request.held_out_rows.clear();
  hold_out(R"({"prompt": "When?\n", "completion": "Never.", "label": false})");
  EXPECT_EQ(texts_of(pair("When?\n", "Six.", "Never.") + sound), as_text);
}

TEST_F(AnswerRows, KtoReadsLabelsAndTakesPairsApart) {
  request.goal = Goal::kto;
  EXPECT_EQ(texts_of(sound), as_text);
  EXPECT_EQ(Json(notes), Json::parse(R"([{"label": true, "rest": []}, {"label": false, "rest": []}])"));
  EXPECT_EQ(texts_of(Json{{"messages", list({question, bad})}, {"label", false}}.dump()), Texts{as_chat[1]});
  EXPECT_TRUE(refuses_file(Json{{"messages", list({question})}, {"label", true}}.dump(), {":1", "answer"}));
  dataset_path = scratch / "rows.tsv";
  read_with_notes(
      "Prompt\tCOMPLETION\tLabel\na\t b\tTRUE\na\t b\tno\na\t b\tYes\na\t b\t0\na\t b\t1\na\t b\tFalse\n");
  ASSERT_EQ(notes.size(), 6);
  for (size_t row = 0; row < notes.size(); ++row) EXPECT_EQ(notes[row].at("label"), row % 2 == 0);
  EXPECT_TRUE(refuses_file("prompt\tcompletion\tlabel\na\tb\t1\na\tb\t4\n", {"rows.tsv:3", "true or false"}));
}

TEST_F(AnswerRows, ARewardModelsPairEndsAtItsScoredTokens) {
  request.goal = Goal::reward;
  request.scoring = {.scores_last_token = true, .padding_id = 0};
  request.max_length = 4;
  const Rows rows = read_with_notes(R"({"chosen_ids": [5, 0, 0], "rejected_ids": [5, 0, 7], "margin": "0.5"}
{"chosen_ids": [5, 6], "rejected_ids": [5, 6, 0]}
{"chosen_ids": [5, 6], "rejected_ids": [5, 7, 7, 7, 7]}
{"chosen_ids": [5], "rejected_ids": [5, 6]})");
  EXPECT_EQ(rows,
            (Rows{{{5, 0, 0}, {-100, 0, 0}}, {{5, 0, 7}, {-100, 0, 7}}, {{5}, {-100}}, {{5, 6}, {-100, 6}}}));
  EXPECT_EQ(Json(notes), Json::parse(R"([{"margin": 0.5}, null, null, null])"));
  EXPECT_TRUE(has_warned({"both sides", ":2"}));
  EXPECT_TRUE(has_warned({"more than 4 tokens", ":3"}));
  EXPECT_TRUE(refuses_file(R"({"chosen_ids": [5], "rejected_ids": [500]})", {"rejected_ids[0]", "500"}));
  EXPECT_TRUE(refuses_file(R"({"chosen_ids": [5], "rejected_ids": []})", {":1", "no token"}));
  EXPECT_TRUE(refuses_file(pair("a", "b", "c", {{"margin", "wide"}}), {"'margin'", "number"}));
}

TEST_F(AnswerRows, RowsOfAnotherKindNameTheirCommand) {
  const std::string labelled = R"({"prompt": "a", "completion": " b", "label": false})";
  const std::string chat = Json{{"messages", list({question, good})}}.dump();
  const std::string prompt = R"({"prompt": "a"})";
  const std::string whole = pair({}, "a b", "a c");
  const auto names = [&](Goal goal, const std::string& row, std::string_view command) {
    request.goal = goal;
    return refuses_file(row, {":1", command});
  };
  for (const Goal goal : {Goal::dpo, Goal::reward, Goal::kto}) {
    EXPECT_TRUE(names(goal, chat, "`troupe train`"));
    EXPECT_TRUE(names(goal, prompt, "`troupe grpo`"));
  }
  EXPECT_TRUE(names(Goal::dpo, labelled, "`troupe kto`"));
  EXPECT_TRUE(names(Goal::dpo, R"({"chosen_ids": [1], "rejected_ids": [2]})", "`troupe reward`"));
  EXPECT_TRUE(names(Goal::grpo, whole, "`troupe dpo`"));
  EXPECT_TRUE(names(Goal::grpo, R"({"text": "a"})", "`troupe train`"));
  EXPECT_TRUE(names(Goal::sft, sound, "`troupe dpo` or `troupe reward`"));
  EXPECT_TRUE(names(Goal::sft, labelled, "`troupe kto`"));
  EXPECT_TRUE(names(Goal::sft, prompt, "`troupe grpo`"));
  // The word may as well be the answer's class.
  EXPECT_EQ(read_with_notes(R"({"prompt": "a", "completion": " b", "label": "no"})").size(), 1);
  EXPECT_TRUE(has_warned({":1", "`troupe kto`"}));
}

// The rows that were not cut, from a second reading, say what each cut row must be.
TEST_F(AnswerRows, TheStoreKeepsItsContract) {
  std::mt19937 random(7);
  const auto text = [&](size_t most) {
    std::string words;
    for (size_t count = random() % most; count > 0; --count)
      words += std::array{"the", " the", "re", " ", "\n", "é", "è", "<|end|>"}[random() % 8];
    return words;
  };
  int64_t cut = 0;
  for (int round = 0; round < 48; ++round) {
    use_tokenizer(round % 2 == 0 ? "qwen2" : "llama3");
    request.goal = std::array{Goal::dpo, Goal::kto, Goal::reward}[round % 3];
    request.scoring = {.scores_last_token = round % 4 < 3, .padding_id = round % 5 < 3 ? end_id : start_id};
    const bool is_chat = round / 12 % 2 == 1;
    std::string file;
    for (int row = 0; row < 30; ++row) {
      const std::string prompt = text(5);
      const std::string chosen = text(9);
      const std::string rejected = random() % 3 == 0 ? chosen + text(3) : text(9);
      file += is_chat      ? pair(list({turn("user", prompt)}), chosen, rejected)
              : round < 24 ? pair(prompt, chosen, rejected)
                           : pair({}, prompt + chosen, prompt + rejected);
    }
    request.max_length = 1000;
    const Rows whole = read_with_notes(file);
    std::map<std::string, int64_t> whole_at;
    for (int64_t row = 0; row < std::ssize(whole); row += 2) whole_at[places.describe({row})] = row;
    std::vector<int64_t> lengths;
    for (const Row& row : whole) lengths.push_back(std::ssize(row.ids));
    std::ranges::sort(lengths);
    const int64_t longest = request.max_length = lengths[lengths.size() / 2];
    const Rows rows = read_with_notes(file);
    ASSERT_EQ(std::ssize(rows), 2 * (counts.rows - counts.left_out - counts.no_target));
    for (int64_t index = 0; index < std::ssize(rows); ++index) {
      SCOPED_TRACE(fmt::format("round {}, row {}", round, index));
      const Row& row = rows[index];
      const Row& other = rows[index ^ 1];
      const Row& uncut = whole[whole_at.at(places.describe({index})) + index % 2];
      const int64_t prompt = prompt_of(row);
      const int64_t size = std::ssize(row.ids);
      ASSERT_TRUE(prompt >= 1 && prompt == prompt_of(uncut));
      ASSERT_EQ(size, std::min(std::ssize(uncut.ids), longest));
      EXPECT_TRUE(std::equal(row.ids.begin(), row.ids.end(), uncut.ids.begin()));
      EXPECT_TRUE(std::equal(row.ids.begin() + prompt, row.ids.end(), row.labels.begin() + prompt));
      EXPECT_NE(row.ids, other.ids);
      cut += row.ids != uncut.ids ? 1 : 0;
      if (request.goal == Goal::reward) {
        EXPECT_EQ(row, uncut);
        EXPECT_GE(scored_position(request.scoring, row.ids), prompt - 1);
      } else {
        EXPECT_LT(prompt, size);
      }
      if (request.goal == Goal::kto) {
        const Ids rest(uncut.ids.begin() + size,
                       uncut.ids.begin() + std::min(std::ssize(uncut.ids), prompt + longest));
        EXPECT_EQ(notes[index], (Json{{"label", index % 2 == 0}, {"rest", rest}}));
      } else {
        ASSERT_EQ(prompt, prompt_of(other));
        EXPECT_TRUE(prompt == 1 || std::equal(row.ids.begin(), row.ids.begin() + prompt, other.ids.begin()));
      }
    }
  }
  EXPECT_GT(cut, 100);
}

}  // namespace
}  // namespace troupe::test
