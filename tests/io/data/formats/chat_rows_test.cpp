// What conversations become, and which of their tokens are trained.
#include <fmt/core.h>
#include <rapidcheck.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/chat/chat_template.hpp"
#include "io/data/formats/end_tokens.hpp"
#include "io/json_file.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "tests/io/data/dataset_fixture.hpp"

namespace troupe::test {
namespace {

constexpr std::string_view plain_template =
    "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}{{ greeting }}"
    "{% for m in messages %}{% if m.role in ['system', 'user', 'assistant'] %}"
    "{{ m.role + ':\\n' + m.content + eos_token + '\\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}";

// As Qwen3's does, this keeps the reasoning of the last turn alone.
constexpr std::string_view forgetful_template =
    "{{ bos_token }}{% for m in messages %}{{ m.role + ':\\n' }}"
    "{{ m.content if loop.last else m.content.split('</think>')[-1] }}{{ eos_token + '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}";

Json turn(std::string_view role, std::string_view content) { return {{"role", role}, {"content", content}}; }

std::string line_of(const Json& messages) { return Json{{"messages", messages}}.dump() + "\n"; }

class ChatRows : public DatasetTest {
 protected:
  ChatRows() {
    request.model_folder = write_patched(scratch, "llama3", "{}");
    scratch.write("tokenizer_config.json",
                  R"({"bos_token": "<|start|>", "eos_token": "<|end|>", "pad_token": "<|end|>"})");
    use_template(plain_template);
  }

  void use_template(std::string_view source) const { scratch.write("chat_template.jinja", source); }

  // The one row's text, with its trained tokens in braces.
  std::string marked(std::string_view line) {
    const Row row = read(line).at(0);
    std::string text;
    bool was_trained = false;
    for (size_t i = 0; i < row.ids.size(); ++i) {
      const bool is_trained = row.labels[i] == row.ids[i];
      if (is_trained != was_trained) text += is_trained ? '{' : '}';
      text += tokenizer.decode({&row.ids[i], 1});
      was_trained = is_trained;
    }
    return was_trained ? text + '}' : text;
  }

  const Tokenizer tokenizer{tokenizer_folder("llama3")};
  const Json exchange = Json::array({turn("user", "ebb"), turn("assistant", "flow")});
};

TEST_F(ChatRows, RowsHaveOneFirstTokenAndTrainAnEndTokenThatAlsoPads) {
  EXPECT_EQ(marked(line_of(exchange)), "{<|start|>user:\nebb<|end|>\nassistant:\nflow<|end|>\n}");
  const Rows rows = read(line_of(exchange) + line_of(Json::array({turn("assistant", "a")})));
  ASSERT_EQ(rows.size(), 2);
  for (const Row& row : rows) {
    EXPECT_EQ(std::ranges::count(row.ids, start_id), 1);
    EXPECT_EQ(row.labels, row.ids);
  }
  EXPECT_TRUE(warnings.empty());
}

TEST_F(ChatRows, AssistantSpansComeFromTheOneFullRendering) {
  use_template(forgetful_template);
  request.assistant_only_loss = true;
  EXPECT_EQ(marked(line_of({turn("user", "ebb"), turn("assistant", "<think>a long thought</think>flow"),
                            turn("user", "flow"), turn("assistant", "<think>hm</think>ebb")})),
            "<|start|>user:\nebb<|end|>\nassistant:\n{flow<|end|>\n}user:\nflow<|end|>\n"
            "assistant:\n{<think>hm</think>ebb<|end|>\n}");
}

TEST_F(ChatRows, OnlyTheAssistantIsTrainedWhateverIsSaid) {
  request.assistant_only_loss = true;
  const auto word =
      rc::gen::element<std::string>("ebb", "é", "潮 水", "assistant:\nebb", "a<|end|>\nuser:\nb");
  EXPECT_TRUE(rc::check([&] {
    Json messages = Json::array();
    std::string expected = "<|start|>";
    for (int exchanges = *rc::gen::inRange(1, 4); exchanges > 0; --exchanges) {
      const std::string question = *word;
      const std::string answer = *word;
      messages.push_back(turn("user", question));
      messages.push_back(turn("assistant", answer));
      expected += fmt::format("user:\n{}<|end|>\nassistant:\n{{{}<|end|>\n}}", question, answer);
    }
    RC_ASSERT(marked(line_of(messages)) == expected);
  }));
}

TEST_F(ChatRows, OnlyTheCompletionIsTrained) {
  const Json row{{"prompt", {exchange[0], exchange[1], turn("user", "a")}},
                 {"completion", {turn("assistant", "b"), exchange[0], exchange[1]}}};
  const std::string prompt =
      "<|start|>user:\nebb<|end|>\nassistant:\nflow<|end|>\nuser:\na<|end|>\nassistant:\n";
  EXPECT_EQ(marked(row.dump()), prompt + "{b<|end|>\nuser:\nebb<|end|>\nassistant:\nflow<|end|>\n}");
  request.assistant_only_loss = true;
  EXPECT_EQ(marked(row.dump()), prompt + "{b<|end|>\n}user:\nebb<|end|>\nassistant:\n{flow<|end|>\n}");
  EXPECT_TRUE(warnings.empty());
}

TEST_F(ChatRows, AGenerationPromptThatTheRowLacksMasksNoAnswer) {
  use_template(std::string(plain_template) + "{% if add_generation_prompt %}<think>{% endif %}");
  const Json row{{"prompt", Json::array({exchange[0]})}, {"completion", Json::array({exchange[1]})}};
  EXPECT_EQ(marked(row.dump()), "<|start|>user:\nebb<|end|>\nassistant:\n{flow<|end|>\n}");
}

TEST_F(ChatRows, OtherSpellingsGiveTheSameRow) {
  const Rows clean = read(line_of({turn("system", "s"), exchange[0], exchange[1]}));
  EXPECT_EQ(read(R"({"text": "unused", "system": "s", "conversations": )"
                 R"([{"from": "Human", "value": "ebb"}, {"from": "gpt", "value": "flow", "weight": null}]})"),
            clean);
  EXPECT_EQ(read(Json{{"Messages", Json{turn("system", "s"), exchange[0], exchange[1]}.dump()}, {"tools", ""}}
                     .dump()),
            clean);
  EXPECT_EQ(
      read(
          R"({"system": "s", "messages": [{"Role": " USER", "Content": [{"type": "text", "text": "e"}, "bb"]},)"
          R"({"role": "gpt", "content": "flow", "tool_calls": []}]})"),
      clean);
  request.completion_only_loss = false;
  EXPECT_EQ(read(R"({"system": "s", "instruction": "ebb", "input": null, "output": "flow"})"), clean);
}

TEST_F(ChatRows, AlpacaRowsTrainTheirOutput) {
  EXPECT_EQ(
      marked(R"({"instruction": "Add.", "input": "2 2", "output": "4", "history": [["a", "b"]]})"),
      "<|start|>user:\na<|end|>\nassistant:\nb<|end|>\nuser:\nAdd.\n\n2 2<|end|>\nassistant:\n{4<|end|>\n}");
}

TEST_F(ChatRows, ACompletionThatIsJsonStaysText) {
  EXPECT_EQ(marked(R"({"prompt": "a\n", "completion": "[{\"role\": 1}]"})"),
            "<|start|>a\n{[{\"role\": 1}]<|end|>}");
}

TEST_F(ChatRows, ToolsKeepTheOrderOfTheirKeys) {
  const Json tools = Json::parse(R"([{"z": 1, "a": null}])");
  for (const Json& cell : {tools, Json(tools.dump())}) {
    const Json row{
        {"messages", exchange}, {"tools", cell}, {"chat_template_kwargs", {{"greeting", "ahoy "}}}};
    EXPECT_TRUE(mentions(marked(row.dump()), {R"(<|start|>[{"z": 1, "a": null}]ahoy user)"}));
  }
}

TEST_F(ChatRows, WhatTheTemplateDropsIsRefusedUnlessThatIsAllowed) {
  const std::string rows = line_of(exchange) + line_of({exchange[0], turn("tool", "42"), exchange[1]});
  EXPECT_TRUE(refuses_file(rows, {"rows.jsonl:2", "message 2", "'tool'", "--allow_dropped_content"}));
  EXPECT_TRUE(refuses_file(line_of({turn("narrator", "ebb"), exchange[1]}), {"rows.jsonl:1", "'narrator'"}));
  EXPECT_TRUE(refuses_file(Json{{"system", "a"}, {"messages", {turn("system", "b"), exchange[1]}}}.dump(),
                           {"system column"}));
  EXPECT_TRUE(
      refuses_file(R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", {"\"image\""}));
  request.allow_dropped_content = true;
  EXPECT_EQ(read(rows), Rows(2, read(line_of(exchange)).at(0)));
}

TEST_F(ChatRows, MediaAreRefusedWhereverTheyStandAndTextPartsAreJoined) {
  request.allow_dropped_content = true;
  const auto line_with = [&](const Json& message) { return line_of({exchange[0], message, exchange[1]}); };
  for (const char* role : {"user", "tool"}) {
    for (const char* type : {"image", "image_url", "input_audio", "video"}) {
      const Json parts = {{{"type", "text"}, {"text", "ebb"}}, {{"type", type}}};
      EXPECT_TRUE(
          refuses_file(line_with({{"role", role}, {"content", parts}}), {"messages[1]", type, "text alone"}));
    }
  }
  EXPECT_TRUE(refuses_file(line_with(Json::parse(R"({"role": "user", "content": "a", "images": ["a.png"]})")),
                           {"'images'", "text alone"}));
  EXPECT_TRUE(refuses_file(
      line_with(Json::parse(R"({"role": "user", "content": [{"text": "a", "audio": "a.wav"}]})")),
      {"'audio'", "text alone"}));
  for (const char* column : {"image", "images", "audio", "videos"})
    EXPECT_TRUE(refuses_file(Json{{"messages", exchange}, {column, {"a"}}}.dump(), {column}));

  const Json parts = Json::parse(R"({"role": "user", "images": [], "content":
      [{"type": "text", "text": "a", "image": null}, {"type": "text", "text": "b"}]})");
  const Rows joined = read(line_with(parts));
  EXPECT_EQ(joined, read(line_with(turn("user", "ab"))));
}

TEST_F(ChatRows, AModelWithAVisionTowerRefusesImagesInAnyRow) {
  request.has_vision_tower = true;
  EXPECT_TRUE(refuses_file(R"({"text": "a", "image": "a.png"})", {"'image'", "text alone"}));
  EXPECT_TRUE(refuses_file(R"({"input_ids": [1, 2], "pixel_values": [[0.5]]})", {"'pixel_values'"}));
}

TEST_F(ChatRows, AMarkCoversBothHalvesOfATurnThatHoldsAToolsAnswer) {
  use_template(read_file(fixture("chat/inline_answers.jinja")));
  request.assistant_only_loss = true;
  Json messages = Json::parse(R"([{"role": "user", "content": "ebb"},
      {"role": "assistant", "content": "wait", "tool_calls": [{"function": {"name": "find"}}]},
      {"role": "tool", "content": "low"}, {"role": "assistant", "content": "\nflow"}])");
  const std::string start = "<user>\nebb<|end|><assistant>\n";
  EXPECT_EQ(marked(line_of(messages)), start + "{<call>find</call><reply>}low</reply>{wait\nflow<|end|>}");
  messages[1]["weight"] = 0;
  EXPECT_EQ(marked(line_of(messages)), start + "<call>find</call><reply>low</reply>wait{\nflow<|end|>}");
}

// As in gpt-oss, the token that closes an answer depends on whether the model would stop there.
TEST_F(ChatRows, EachKindOfAnswerKeepsItsOwnEndToken) {
  use_template(
      "{% for m in messages %}{{ m.role + ':\\n' }}"
      "{% if m.tool_calls %}{{ m.tool_calls[0].function.name }}<|start|>"
      "{% else %}{{ m.content }}{{ eos_token if loop.last and m.role == 'assistant' else ';\\n' }}{% endif %}"
      "{% endfor %}{{ 'assistant:\\n' if add_generation_prompt }}");
  request.assistant_only_loss = true;
  const Json call = Json::parse(R"({"role": "assistant", "tool_calls": [{"function": {"name": "find"}}]})");
  const std::string start = "user:\nebb;\nassistant:\n{flow;\n}user:\nebb;\nassistant:\n";
  EXPECT_EQ(marked(line_of({exchange[0], exchange[1], exchange[0], exchange[1]})), start + "{flow<|end|>}");
  EXPECT_EQ(marked(line_of({exchange[0], exchange[1], exchange[0], call})), start + "{find<|start|>}");
  EXPECT_TRUE(warnings.empty());
}

TEST_F(ChatRows, AMessageThatIsMarkedAsNotToBeLearnedIsNotTrained) {
  for (const auto& [key, value] :
       {std::pair<const char*, Json>{"weight", 0}, {"train", false}, {"masked", true}}) {
    Json messages = {exchange[0], exchange[1], exchange[0], turn("assistant", "b")};
    messages[1][key] = value;
    request.assistant_only_loss = false;
    EXPECT_EQ(
        marked(line_of(messages)),
        "{<|start|>user:\nebb<|end|>\nassistant:\n}flow<|end|>\n{user:\nebb<|end|>\nassistant:\nb<|end|>\n}");
    request.assistant_only_loss = true;
    EXPECT_EQ(
        marked(line_of(messages)),
        "<|start|>user:\nebb<|end|>\nassistant:\nflow<|end|>\nuser:\nebb<|end|>\nassistant:\n{b<|end|>\n}");
    messages[1][key] = 0.5;
    EXPECT_TRUE(refuses_file(line_of(messages), {"messages[1]", key, "0.5"}));
  }
  EXPECT_EQ(read(line_of({exchange[0], turn("assistant", " ")}) + line_of(exchange)).size(), 1);
}

TEST_F(ChatRows, AFaultInACopiedTemplateNamesTheOriginal) {
  use_template("{{ messages[0].content + 1 }}");
  request.template_origin = "mine.jinja";
  EXPECT_TRUE(refuses_file(line_of(exchange), {"rows.jsonl:1", "mine.jinja"}));
}

TEST_F(ChatRows, EveryAnswerEndsWithATrainedTokenAtWhichTheModelWillStop) {
  use_template("{% for m in messages %}{{ m.content + '<|start|>\\n' }}{% endfor %}");
  read(line_of(exchange));
  EXPECT_EQ(counts.end_targets, Ids{start_id});
  use_template("{% for m in messages %}{{ m.content + '.\\n' }}{% endfor %}");
  EXPECT_EQ(turn_end_id(ChatTemplate(request.model_folder, {}), tokenizer), std::nullopt);
  EXPECT_EQ(marked(line_of(exchange)), "{ebb.\nflow.\n<|end|>}");
  EXPECT_EQ(counts.end_targets, Ids{end_id});
  request.assistant_only_loss = true;
  use_template(
      "{{ messages[0].content }}:{% generation %}{{ messages[1].content }}{% endgeneration %}{{ eos_token "
      "}}");
  EXPECT_EQ(marked(line_of(exchange)), "ebb:{flow<|end|>}");
  EXPECT_TRUE(warnings.empty());
}

TEST_F(ChatRows, RefusesWhatIsNoConversation) {
  EXPECT_TRUE(refuses_file(R"({"conversations": [{"from": "robot", "value": "a"}]})",
                           {"rows.jsonl:1", "conversations[0]", "\"robot\"", "human"}));
  EXPECT_TRUE(refuses_file(R"({"messages": [{"role": "user", "text": "a"}]})", {"messages[0]", "'content'"}));
  EXPECT_TRUE(refuses_file(R"({"messages": [{"content": "a"}]})", {"messages[0]", "'role'"}));
  EXPECT_TRUE(refuses_file(R"({"messages": ["a"]})", {"messages[0]", "\"a\""}));
  EXPECT_TRUE(refuses_file(R"({"messages": []})", {"'messages' is empty"}));
  EXPECT_TRUE(
      refuses_file(R"({"prompt": "[{'role': 'user'}]", "completion": "a"})", {"'prompt'", "json.dumps"}));
  EXPECT_TRUE(
      refuses_file(Json{{"prompt", "a"}, {"completion", exchange}}.dump(), {"'prompt'", "list of messages"}));
  EXPECT_TRUE(refuses_file(Json{{"dialog", exchange}}.dump(), {"messages=dialog"}));
  EXPECT_TRUE(refuses_file(Json{{"messages", exchange}, {"tools", 3}}.dump(), {"'tools' is 3", "a list"}));
  EXPECT_TRUE(refuses_file(R"({"messages": [{"content": )" + repeated("[", 100) + repeated("]", 100) + "}]}",
                           {"'messages'", "64 deep"}));
  request.model_folder = tokenizer_folder("llama3");
  EXPECT_TRUE(refuses_file(line_of(exchange), {"rows.jsonl:1", "chat_template_path"}));
}

TEST_F(ChatRows, AssistantOnlyLossNeedsAnAssistant) {
  request.assistant_only_loss = true;
  EXPECT_TRUE(refuses_file(R"({"text": "a"})", {"rows.jsonl:1", "assistant_only_loss", "text"}));
  EXPECT_TRUE(refuses_file(line_of(Json::array({exchange[0]})), {"rows.jsonl:1", "assistant's turn"}));
}

}  // namespace
}  // namespace troupe::test
