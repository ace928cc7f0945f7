#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <future>

#include "tests/io/chat/chat_fixtures.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

Json two_rounds() {
  return messages_of({{"user", "Q1"}, {"assistant", "A1"}, {"user", "Q2"}, {"assistant", "A2"}});
}

Strings spans_with(std::string_view source, const Json& messages = two_rounds()) {
  return assistant_texts(template_of(source).render_with_spans({messages}));
}

// A loop over the messages, and a generation prompt.
std::string looping(const std::string& pass, const std::string& prompt = "<assistant>") {
  return "{% for m in messages %}" + pass + "{% endfor %}{% if add_generation_prompt %}" + prompt +
         "{% endif %}";
}

// The spans are refused, while the text is still to be had.
testing::AssertionResult refuses_spans(std::string_view source, std::string_view reason,
                                       const Json& messages = two_rounds()) {
  EXPECT_FALSE(template_of(source).render_without_spans({messages}).text.empty());
  return refuses([&] { spans_with(source, messages); }, {reason, "{% generation %}", "chat_template_path"});
}

TEST(Conversations, GiveTheTextOfJinjaAndTheSpansOfMarkedTemplates) {
  const std::vector<Json> cases = expectations("template");
  ASSERT_GE(cases.size(), 40);
  for (Json expected : cases) {
    SCOPED_TRACE(expected.dump());
    const ChatTemplate chat = template_at(fixture("chat") / expected["template"].get<std::string>());
    const Json tools = expected["tools"];
    const Json variables = expected["variables"];
    const Json messages = expected["messages"];
    const Conversation conversation{messages, &tools, &variables,
                                    expected.value("add_generation_prompt", false)};
    if (expected.contains("error")) {
      EXPECT_TRUE(refuses([&] { chat.render(conversation); }, {expected["error"].get<std::string>()}));
      continue;
    }
    RenderedChat wanted{expected["text"]};
    for (const Json& span : expected["spans"]) wanted.assistant.push_back({span[0], span[1]});
    const RenderedChat rendered = chat.render_with_spans(conversation);
    EXPECT_EQ(chat.render(conversation), wanted.text);
    EXPECT_EQ(rendered.text, wanted.text);
    EXPECT_EQ(rendered.assistant, wanted.assistant) << testing::PrintToString(assistant_texts(rendered));
  }
}

// Masks built from rendered prefixes spill into the user's turn when a template rewrites earlier turns.
TEST(Spans, ComeFromTheFullRenderingAndNotFromPrefixes) {
  const ChatTemplate chat = template_at(fixture("chat/thinker.jinja"));
  const Json messages = messages_of({{"user", "When?"},
                                     {"assistant", "<think>The timetable says so.</think>At 7:45."},
                                     {"user", "And back?"},
                                     {"assistant", "<think>Later.</think>At noon."}});
  const RenderedChat whole = chat.render_with_spans({messages});
  const std::string prefix = chat.render({Json(messages.begin(), messages.begin() + 2)});
  ASSERT_GT(prefix.size(), whole.text.find("And back?"));
  EXPECT_EQ(assistant_texts(whole),
            (Strings{"At 7:45.<|over|>\n", "<think>Later.</think>\nAt noon.<|over|>\n"}));
}

TEST(Spans, AreNotFooledByWhatMessagesSay) {
  const ChatTemplate chat = template_at(fixture("chat/turns.jinja"));
  const auto words = rc::gen::container<Strings>(rc::gen::element<std::string>(
      "<|turn|>", "assistant", "user", "<|over|>", "\n.", "</s>", "<think>", "é", "Yes"));
  EXPECT_TRUE(rc::check([&] {
    Json messages = Json::array();
    std::vector<Range> wanted;
    for (int turns = *rc::gen::inRange(1, 7); turns > 0; --turns) {
      const auto role = *rc::gen::element<std::string>("system", "user", "assistant", "tool");
      std::string content;
      for (const std::string& word : *words) content += word;
      if (content.starts_with('\n')) content.erase(0, 1);
      messages.push_back({{"role", role}, {"content", content}});
      // This template never rewrites a turn, so here a prefix does show where one ends.
      const int64_t end = std::ssize(chat.render({messages}));
      if (role == "assistant") wanted.push_back({end - std::ssize(content + "<|over|>\n"), end});
    }
    RC_ASSERT(chat.render_with_spans({messages}).assistant == wanted);
  }));
}

TEST(Spans, AreTheMarksIfThereAreAny) {
  EXPECT_EQ(
      spans_with(looping(
          "<{{ m.role }}>{% if loop.last %}{% generation %}{{ m.content }}{% endgeneration %}{% endif %}.")),
      Strings{"A2"});
  EXPECT_EQ(spans_with("{% macro m() %}é{% generation %}ß{% generation %}b{% endgeneration %}{% "
                       "endgeneration %} {% endmacro %}"
                       "a{{ m() | upper | trim }}c{% generation %}{% endgeneration %}"),
            Strings{"SSB"});
}

TEST(Spans, LeaveOutWhatThePromptOpensOnlyIfTheTurnFollowsIt) {
  const std::string source = looping("<{{ m.role }}>\n{{ m.content }}</s>", "<assistant>\n<think>\n");
  const auto spans_of = [&](const char* answer) {
    return spans_with(source, messages_of({{"user", "Q"}, {"assistant", answer}}));
  };
  EXPECT_EQ(spans_of("<think>\nHm</think>A"), Strings{"Hm</think>A</s>"});
  EXPECT_EQ(spans_of("<tool>A"), Strings{"<tool>A</s>"});
}

TEST(Spans, TakeInAnEndTokenThatFollowsThePass) {
  EXPECT_EQ(
      spans_with(
          "{% for m in messages %}{{ eos_token if not loop.first }}<{{ m.role }}>{{ m.content }}{% endfor %}"
          "{{ eos_token }}{{ '<assistant>' if add_generation_prompt }}"),
      (Strings{"A1</s>", "A2</s>"}));
}

TEST(Spans, LeaveOutToolsAnswersWithinTheTurnThatCalled) {
  const ChatTemplate chat = template_at(fixture("chat/inline_answers.jinja"));
  const auto answer = rc::gen::element<Json>("7:45", "", 7, "</reply>late", "<reply>", Json{{"tide", "low"}});
  EXPECT_TRUE(rc::check([&] {
    const Json variables = {{"thinks", *rc::gen::arbitrary<bool>()}};
    Json messages = messages_of({{"user", "Q"}});
    Strings wanted;
    for (int rounds = *rc::gen::inRange(1, 4); rounds > 0; --rounds) {
      const auto aside = *rc::gen::element<std::string>("", "Wait.", "</reply>");
      const Json call = {{"function", {{"name", "find<reply>"}}}};
      messages.push_back({{"role", "assistant"}, {"content", aside}, {"tool_calls", Json::array({call})}});
      for (int answers = *rc::gen::inRange(1, 3); answers > 0; --answers)
        messages.push_back({{"role", "tool"}, {"content", *answer}});
      wanted.emplace_back("<call>find<reply></call><reply>");
      if (!aside.empty()) wanted.push_back(aside);
    }
    messages.push_back({{"role", "assistant"}, {"content", "<think>Hm</think>A"}});
    wanted.emplace_back(variables["thinks"] == true ? "Hm</think>A</s>" : "<think>Hm</think>A</s>");
    messages.push_back({{"role", "user"}, {"content", "Q"}});
    messages.push_back({{"role", "assistant"}, {"content", "B"}});
    wanted.emplace_back("B</s>");
    RC_ASSERT(assistant_texts(chat.render_with_spans({messages, nullptr, &variables})) == wanted);
  }));
}

TEST(Spans, AreRefusedWhereTheyWouldBeAGuess) {
  EXPECT_TRUE(refuses_spans("{{ messages | join('|', 'content') }}", "message 2 outside a loop"));
  EXPECT_TRUE(refuses_spans(looping("{{ m.role }},") + looping("{{ m.content }}."), "more than one place"));
  EXPECT_TRUE(
      refuses_spans(looping("<{{ m.role }}>{{ m.content }}.", "<model>"), "generation prompt '<model>'"));
  EXPECT_TRUE(
      refuses_spans(looping("<{{ m.role }}>{{ m.content }}{{ messages[0].content }}."), "message 1 inside"));
  EXPECT_TRUE(
      refuses_spans(looping("<{{ m.role }}>{{ m.content }}"), "nothing closes the turn of message 2"));
  EXPECT_TRUE(refuses_spans(
      looping("<{{ m.role }}>{{ m.content }}{{ '?' if add_generation_prompt else '.' }}"), "leads up to"));
  EXPECT_TRUE(refuses_spans(looping("{{ bos_token if loop.first }}{{ m.content }}.", ""), "first message",
                            messages_of({{"assistant", "A"}})));
  const Json answered = Json::parse(R"([{"role": "user", "content": "Q"},
      {"role": "assistant", "content": "A"}, {"role": "tool", "content": 7}])");
  EXPECT_TRUE(
      refuses_spans(looping("{% if m.role != 'tool' %}<{{ m.role }}>{{ m.content }}"
                            "{{ loop.nextitem.content if loop.index == 2 and not loop.last }}.{% endif %}"),
                    "may write message 3 inside", answered));
  const Json calling = Json::parse(R"([{"role": "user", "content": "Q"},
      {"role": "assistant", "tool_calls": ["find"]}, {"role": "tool", "content": "7"}])");
  EXPECT_TRUE(
      refuses_spans(looping("<{{ m.role }}>{{ m.content }}{{ m.tool_calls }}"), "nothing closes", calling));
}

TEST(Conversations, ReportMessagesThatTheTemplateDrops) {
  const ChatTemplate brackets = template_at(fixture("chat/brackets.jinja"));
  Json messages = messages_of({{"system", "Q"}, {"user", "Q"}});
  EXPECT_EQ(brackets.render_with_spans({messages}).dropped, std::nullopt);
  messages.push_back({{"role", "assistant"}, {"content", " "}});
  EXPECT_EQ(brackets.render_with_spans({messages}).dropped,
            "drops the text of message 1, whose role is 'system'");

  const Json parts = Json::parse(R"([{"role": "user", "content": [{"type": "text", "text": "Q"}]},
      {"role": "assistant", "content": null, "tool_calls": [{"name": "find"}]}])");
  EXPECT_EQ(template_of(looping("{{ m.role }}")).render_without_spans({parts}).dropped,
            "drops the text of message 1, whose role is 'user'");
  EXPECT_EQ(template_of("{{ messages | tojson }}").render_without_spans({parts}).dropped, std::nullopt);
}

TEST(Conversations, AreRefusedIfMalformed) {
  const ChatTemplate chat = template_of("{{ messages }}");
  const Json list = Json::array({1});
  const Json object = {{"messages", 1}};
  const Json deep = Json::parse(R"([{"content": )" + std::string(200, '[') + std::string(200, ']') + "}]");
  EXPECT_TRUE(refuses([&] { chat.render({Json::array()}); }, {"no messages"}));
  EXPECT_TRUE(refuses([&] { chat.render({object}); }, {"messages", "object", "list"}));
  EXPECT_TRUE(refuses([&] { chat.render({list}); }, {"message 1", "number"}));
  EXPECT_TRUE(refuses([&] { chat.render({deep}); }, {"limit of 100"}));
  EXPECT_TRUE(refuses([&] { chat.render({messages_of({{"user", "\xC3"}})}); }, {"UTF-8"}));
  EXPECT_TRUE(refuses([&] { chat.render({two_rounds(), &object}); }, {"tools", "list"}));
  EXPECT_TRUE(refuses(
      [&] {
        chat.render({two_rounds(), nullptr, &list});
      },
      {"chat_template_kwargs", "object"}));
  EXPECT_TRUE(refuses([&] { chat.render({two_rounds(), nullptr, &object}); }, {"cannot set 'messages'"}));
}

TEST(Conversations, RenderOnManyThreadsAtOnce) {
  const ChatTemplate chat = template_at(fixture("chat/thinker.jinja"));
  const Json messages = two_rounds();
  const Strings wanted = assistant_texts(chat.render_with_spans({messages}));
  std::future<void> threads[4];
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (int i = 0; i < 100; ++i) EXPECT_EQ(assistant_texts(chat.render_with_spans({messages})), wanted);
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

TEST(TemplateFiles, AreLookedUpAsTransformersDoes) {
  const Scratch model;
  const Json tools = Json::array();
  const auto chosen = [&] {
    const ChatTemplate chat = template_at(model.path());
    return chat.render({two_rounds()}) + " " + chat.render({two_rounds(), &tools});
  };
  model.write("tokenizer_config.json", R"({"chat_template": null})");
  EXPECT_TRUE(refuses(chosen, {"no chat template", "chat_template_path"}));
  model.write("chat_template.json", R"({"chat_template": "old"})");
  EXPECT_EQ(chosen(), "old old");
  model.write("tokenizer_config.json", R"({"chat_template": "lone"})");
  EXPECT_EQ(chosen(), "lone lone");
  model.write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "{{"}]})");
  EXPECT_TRUE(refuses(chosen, {"\"default\"", "chat_template_path"}));
  model.write("tokenizer_config.json", R"({"chat_template": [{"name": "default"}]})");
  EXPECT_TRUE(refuses(chosen, {"tokenizer_config.json", "\"template\""}));
  model.write("tokenizer_config.json", R"({"chat_template": ")" + std::string((1 << 20) + 1, 'a') + "\"}");
  EXPECT_TRUE(refuses(chosen, {"tokenizer_config.json", "1 MiB"}));
  model.write("tokenizer_config.json", R"({"chat_template": [{"name": "tool_use", "template": "tools"},
      {"name": "default", "template": "plain"}]})");
  EXPECT_EQ(chosen(), "plain tools");
  model.write("chat_template.jinja", "\uFEFFfile\r\n");
  EXPECT_EQ(chosen(), "file file");
  model.write("additional_chat_templates/tool_use.jinja", "extra");
  EXPECT_EQ(chosen(), "file extra");
  model.write("additional_chat_templates/tool_use.jinja", "{% include 'a' %}");
  EXPECT_EQ(template_at(model.path()).render({two_rounds()}), "file");
  EXPECT_TRUE(refuses(chosen, {"tool_use.jinja", "'include'"}));
  EXPECT_TRUE(refuses([&] { template_at(model / "absent.jinja"); }, {"absent.jinja"}));
}

}  // namespace
}  // namespace troupe::test
