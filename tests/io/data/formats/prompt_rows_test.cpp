// Rows that a language model is to complete.
#include "tests/io/data/dataset_fixture.hpp"

namespace troupe::test {
namespace {

class PromptRows : public DatasetTest {
 protected:
  PromptRows() {
    request.model_folder = write_patched(scratch, "llama3", "{}");
    scratch.write("tokenizer_config.json", R"({"eos_token": "<|end|>"})");
    scratch.write("chat_template.jinja",
                  "{% for m in messages %}[{{ m.role }}]{{ m.content }}<|end|>{% endfor %}"
                  "{% if add_generation_prompt %}[assistant]{% endif %}");
  }

  // The tokens that training masks are the prompt.
  void expect_prompt_of(std::string_view answered, std::initializer_list<std::string_view> others) {
    request.ignores_labels = false;
    Row trained = read(answered).at(0);
    trained.ids.resize(std::ranges::count(trained.labels, ignored_label));
    request.ignores_labels = true;
    const auto prompt_of = [&](std::string_view row) {
      Ids ids = read(row).at(0).ids;
      ids.pop_back();
      return ids;
    };
    EXPECT_EQ(prompt_of(answered), trained.ids);
    for (const std::string_view row : others) EXPECT_EQ(prompt_of(row), trained.ids) << row;
  }
};

TEST_F(PromptRows, AreWhatTrainingPutsBeforeTheAnswer) {
  expect_prompt_of(R"({"prompt": "When?", "completion": " Six."})",
                   {R"({"prompt": "When?"})", R"({"text": "When?"})"});
  expect_prompt_of(
      R"({"user": "When?", "assistant": "Six."})",
      {R"({"user": "When?"})", R"({"instruction": "When?"})", R"({"instruction": "When?", "output": null})",
       R"({"prompt": [{"role": "user", "content": "When?"}]})",
       R"({"messages": [{"role": "user", "content": "When?"}]})",
       R"({"prompt": "x", "messages": [{"role": "user", "content": "When?"}, {"role": "assistant", "content": "Six."}]})"});
}

TEST_F(PromptRows, KeepTheirPlacesInATable) {
  request.ignores_labels = true;
  request.columns = {"user=question", "assistant=answer"};
  dataset_path = scratch / "rows.csv";
  EXPECT_EQ(read("question\na\n\"\"\n\nb\n").size(), 3);
  EXPECT_EQ(read("question,id\na,1\n,\n").size(), 1);
  EXPECT_TRUE(refuses_file("question,id\na,1\n,\nb,2\n", {"rows.csv:3", "all empty"}));
}

TEST_F(PromptRows, AreNeverCutOrLeftOut) {
  request.ignores_labels = true;
  EXPECT_EQ(read(R"({"user": "a", "assistant": ""}{"user": "b", "assistant": "c"})").size(), 2);
  EXPECT_TRUE(
      refuses_file(R"({"messages": [{"role": "assistant", "content": "Six."}]})", {":1", "no prompt"}));
  request.max_length = 3;
  EXPECT_TRUE(refuses_file(R"({"user": "When is it?"})", {":1", "no room", "max_length"}));
}

}  // namespace
}  // namespace troupe::test
