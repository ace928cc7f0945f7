// Conversations with every kind of content, through templates with the habits of published ones. Each part of
// the last answer is among the targets, once and ungarbled, or the row is refused.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/random.hpp"
#include "io/json_file.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "tests/io/data/dataset_fixture.hpp"

namespace troupe::test {
namespace {

struct Template {
  const char* habit;
  std::string turn;  // What it writes of the message m, between its header and its end.
  bool keeps_tags;   // Reasoning in <think> tags.
  bool keeps_field;  // Reasoning in reasoning_content.
  bool keeps_calls;
  bool keeps_text_beside_calls;
};

const std::string each_call = "{% for c in m.tool_calls %}<call {{ c.function.name }} ";

const std::vector<Template> templates{
    {"knows only text", "{{ m.content }}", true, false, false, true},
    {"cuts all reasoning, needs null for calls, and joins arguments as text",
     "{% if m.content is none %}" + each_call +
         "{{ '`' + c.function.arguments + '`' }}>{% endfor %}{% else %}{{ m.content.split('</think>')[-1] "
         "}}{% endif %}",
     false, false, true, false},
    {"writes calls in the place of text, and encodes what it is given",
     "{% if 'tool_calls' in m %}" + each_call +
         "{{ c.function.arguments | tojson }}>{% endfor %}{% elif m.role == 'tool' %}{{ m.content | tojson }}"
         "{% else %}{{ m.content | trim }}{% endif %}",
     true, false, true, false},
    {"keeps only the last reasoning, and takes only strings",
     "{% set text = m.content if m.content is string else '' %}"
     "{% set thought = m.reasoning_content or (text.split('</think>')[0].split('<think>')[-1] if '</think>' "
     "in text else '') %}"
     "{% if loop.last %}<think>{{ thought | trim }}</think>{% endif %}{{ text.split('</think>')[-1] }}" +
         each_call +
         "{{ c.function.arguments if c.function.arguments is string else c.function.arguments | tojson }}>{% "
         "endfor %}",
     true, true, true, true},
    {"prints whatever it is given", "{{ m.content }}" + each_call + "{{ c.function.arguments }}>{% endfor %}",
     true, false, true, true}};

// Its words are unique, so that each can be sought.
struct Sample {
  explicit Sample(RandomKey key) {
    uint64_t draws = 0;
    const auto pick = [&](int64_t limit) { return key[draws++].below(limit); };
    const auto content = [&](const std::string& text) -> Json {
      if (pick(3) > 0) return text;
      return Json::array(
          {{{"type", "text"}, {"text", text.substr(0, 3)}}, {{"type", "text"}, {"text", text.substr(3)}}});
    };
    Json messages =
        Json::array({{{"role", pick(2) == 0 ? "user" : "Human"}, {"content", content("question1")}}});
    if (pick(2) == 0) {
      messages.push_back({{"role", "assistant"}, {"content", "<think>early</think>answer1"}});
      const Json result = {{"height", 4}};
      messages.push_back({{"role", "tool"}, {"content", pick(2) == 0 ? result : Json(result.dump())}});
      messages.push_back({{"role", "user"}, {"content", "question2"}});
    }
    has_calls = pick(2) == 0;
    has_text = !has_calls || pick(2) == 0;
    const int64_t reasoning = has_text ? pick(3) : 0;
    has_tags = reasoning == 1;
    has_field = reasoning == 2;
    Json last = {{"role", "assistant"}, {"content", pick(2) == 0 ? Json() : Json("")}};
    if (has_text) last["content"] = content(has_tags ? "<think>thought2</think>answer2" : "answer2");
    if (has_field) last["reasoning_content"] = "thought2";
    if (has_calls) {
      const Json arguments = {{"port", "Oban"}};
      const Json function = {{"name", "tide_table"},
                             {"arguments", pick(2) == 0 ? arguments : Json(arguments.dump())}};
      pick(3) == 0
          ? last["function_call"] = function
          : last["tool_calls"] = Json::array({{{"id", "7"}, {"type", "function"}, {"function", function}}});
    }
    if (pick(3) == 0) {
      row = {{"prompt", messages}, {"completion", Json::array({last})}};
    } else {
      messages.push_back(last);
      row = {{"messages", pick(4) == 0 ? Json(messages.dump()) : messages}};
    }
    if (pick(2) == 0) row["system"] = "system1";
  }

  bool suits(const Template& shape) const {
    return (!has_tags || shape.keeps_tags) && (!has_field || shape.keeps_field) &&
           (!has_calls || shape.keeps_calls) && (!has_calls || !has_text || shape.keeps_text_beside_calls);
  }

  Json row;
  bool has_calls = false;
  bool has_text = false;
  bool has_tags = false;
  bool has_field = false;
};

class Fidelity : public DatasetTest {
 protected:
  Fidelity() {
    request.model_folder = write_patched(scratch, "llama3", "{}");
    scratch.write("tokenizer_config.json", R"({"eos_token": "<|end|>"})");
  }

  void expect_faithful(const Sample& sample) {
    const Row row = read(sample.row.dump()).at(0);
    Ids targets = row.labels;
    std::erase(targets, ignored_label);
    const std::string trained = tokenizer.decode(targets);
    const std::string whole = tokenizer.decode(row.ids);
    EXPECT_TRUE(mentions(
        trained, {sample.has_text ? "answer2" : "", sample.has_tags || sample.has_field ? "thought2" : "",
                  sample.has_calls ? "tide_table" : "", sample.has_calls ? "\"Oban\"}" : ""}));
    EXPECT_TRUE(trained.ends_with("<|end|>\n")) << trained;
    EXPECT_TRUE(mentions(whole, {"user:\nquestion1", sample.row.contains("system") ? "system1" : ""}));
    for (const char* garbled : {"None", "'", "\\"})
      EXPECT_EQ(whole.find(garbled), std::string::npos) << whole;
  }

  const Tokenizer tokenizer{tokenizer_folder("llama3")};
};

TEST_F(Fidelity, TheLastAnswerIsTrainedWholeOrItsRowIsRefused) {
  for (const Template& shape : templates) {
    scratch.write("chat_template.jinja",
                  "{% for m in messages %}{{ m.role + ':\\n' }}" + shape.turn +
                      "{{ eos_token + '\\n' }}{% endfor %}"
                      "{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}");
    int accepted = 0;
    for (uint64_t seed = 0; seed < 100; ++seed) {
      const Sample sample{RandomKey(seed)};
      SCOPED_TRACE(fmt::format("a template that {}: {}", shape.habit, sample.row.dump()));
      request.assistant_only_loss = seed % 2 == 0;
      if (sample.suits(shape)) {
        expect_faithful(sample);
        ++accepted;
      } else {
        EXPECT_TRUE(refuses_file(sample.row.dump(), {"rows.jsonl:1", "the chat template drops"}));
      }
    }
    EXPECT_GE(accepted, 20) << shape.habit;
  }
}

TEST_F(Fidelity, ToolsReachTheTextOnceOrTheRowIsRefused) {
  const Json tool = {{"type", "function"}, {"function", {{"name", "tide_table"}}}};
  const Json turns = Json::parse(R"([{"from": "human", "value": "When?"},
      {"from": "function_call", "value": "{\"name\": \"tide_table\", \"arguments\": {\"day\": 3}}"}])");
  const std::string body = "{% for m in messages %}" + templates.back().turn + "{{ eos_token }}{% endfor %}";
  scratch.write("chat_template.jinja", body);
  EXPECT_TRUE(refuses_file(Json{{"conversations", turns}, {"tools", Json::array({tool})}}.dump(),
                           {"'tide_table'", "tools"}));
  scratch.write("chat_template.jinja", "{{ tools[0].function | tojson }}" + body);
  for (const auto& [column, entry] : {std::pair{"tools", tool}, std::pair{"tools", Json(tool.dump())},
                                      std::pair{"functions", tool["function"]}}) {
    EXPECT_EQ(tokenizer.decode(
                  read(Json{{"conversations", turns}, {column, Json::array({entry})}}.dump()).at(0).ids),
              R"({"name": "tide_table"}When?<|end|><call tide_table {"day": 3}><|end|>)");
  }
}

TEST_F(Fidelity, ATemplateGetsTheFormThatItKnows) {
  const std::string row =
      R"({"messages": [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "When?"},
      {"role": "assistant", "reasoning": "Hm.", "content": "Six."}]})";
  scratch.write("chat_template.jinja",
                "{% for m in messages if m.role in ['system', 'user', 'assistant'] %}{{ m.thinking }}"
                "{% for part in m.content %}{{ part.text }}{% endfor %}{{ eos_token }}{% endfor %}");
  EXPECT_EQ(tokenizer.decode(read(row).at(0).ids), "Be brief.<|end|>When?<|end|>Hm.Six.<|end|>");
}

TEST_F(Fidelity, ANumberThatAToolTookOrGaveIsNotDropped) {
  const std::string row = R"({"messages": [{"role": "user", "content": "When?"},
      {"role": "assistant", "tool_calls": [{"function": {"name": "tide", "arguments": {"day": 31}}}]},
      {"role": "tool", "content": 6}, {"role": "assistant", "content": "Six."}]})";
  const auto write_template = [&](const std::string& content, const std::string& arguments) {
    scratch.write("chat_template.jinja", "{% for m in messages %}" + content + each_call + arguments +
                                             ">{% endfor %}{{ eos_token }}{% endfor %}");
  };
  const std::string arguments = "{{ c.function.arguments | tojson }}";
  write_template("{{ m.content if m.content is string }}", arguments);
  EXPECT_TRUE(mentions(tokenizer.decode(read(row).at(0).ids), {R"({"day": 31}><|end|>6<|end|>)"}));
  write_template("{{ m.content if m.role != 'tool' }}", arguments);
  EXPECT_TRUE(refuses_file(row, {"drops", "message 3"}));
  write_template("{{ m.content }}", "");
  EXPECT_TRUE(refuses_file(row, {"drops", "tool calls of message 2"}));
}

}  // namespace
}  // namespace troupe::test
