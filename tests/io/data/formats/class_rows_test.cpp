// The rows and labels of a sequence classifier.
#include <fmt/format.h>
#include <rapidcheck.h>

#include <algorithm>

#include "io/tokenizer/tokenizer.hpp"
#include "tests/io/data/dataset_fixture.hpp"

namespace troupe::test {
namespace {

using Names = std::vector<std::string>;

class ClassRows : public DatasetTest {
 protected:
  ClassRows() { request.classes = Classes{{"no", "yes"}, 2}; }

  // Rows hold token types in the place of labels.
  Rows classify(std::string_view bytes) {
    write_file(dataset_path, bytes);
    const TokenStore store = read_store();
    Rows rows(store.rows());
    classes.clear();
    for (int64_t row = 0; row < store.rows(); ++row) {
      rows[row] = {Ids(store.size(row).tokens), Ids(store.size(row).tokens)};
      classes.push_back(store.read_classified(row, rows[row].ids, rows[row].labels));
    }
    return rows;
  }

  // Finds the classes of rows with these labels, given as JSON, and reads the rows with them.
  Names names_for(const Names& labels, const Names& model_labels = {}, bool has_head = false) {
    std::string bytes;
    for (const std::string& label : labels) bytes += R"({"input_ids": [1], "label": )" + label + "}\n";
    write_file(dataset_path, bytes);
    find_files();
    request.classes = find_classes(request, model_labels, has_head);
    classify(bytes);
    return request.classes->names;
  }

  testing::AssertionResult refuses_labels(const Names& labels,
                                          std::initializer_list<std::string_view> parts) {
    return refuses([&] { names_for(labels); }, parts);
  }

  Ids classes;
};

TEST_F(ClassRows, IdsLoseTheirPaddingAndKeepTheirTypes) {
  const std::string_view bytes =
      R"({"input_ids": [2, 7, 3, 8, 0], "token_type_ids": [0, 0, 0, 1, 0], "attention_mask": [1, 1, 1, 1, 0], "label": 1}
         {"input_ids": [2], "labels": 0})";
  EXPECT_EQ(classify(bytes), (Rows{{{2, 7, 3, 8}, {0, 0, 0, 1}}, {{2}, {0}}}));
  EXPECT_EQ(classes, (Ids{1, 0}));
  request.classes->token_types = 1;
  EXPECT_EQ(classify(bytes).at(0).labels, Ids(4, 0));
}

TEST_F(ClassRows, APairIsOneRowUnderAnyOfItsNames) {
  request.model_folder = tokenizer_folder("bert");
  const Tokenizer tokenizer(request.model_folder);
  request.vocabulary_size = tokenizer.size();
  const Ids first = tokenizer.encode("the tide");
  Row pair{tokenizer.encode("the tide [SEP] one boat"), Ids(first.size())};
  EXPECT_EQ(classify(R"({"sentence": "the tide", "label": 0})"), (Rows{{first, pair.labels}}));
  EXPECT_EQ(classify(R"({"text": "the tide", "text_pair": "", "label": 0})"), (Rows{{first, pair.labels}}));
  pair.labels.resize(pair.ids.size(), 1);
  const auto classify_pair = [&](const Names& names) {
    return classify(fmt::format(R"({{"{}": "one boat", "{}": "the tide", "Label": 1}})", names[1], names[0]));
  };
  for (const Names& names :
       {Names{"text", "text_pair"}, Names{"sentence1", "sentence2"}, Names{"premise", "hypothesis"},
        Names{"question1", "question2"}, Names{"question", "sentence"}})
    EXPECT_EQ(classify_pair(names), Rows{pair}) << names[0];
  request.columns = {"text=a", "text_pair=b"};
  EXPECT_EQ(classify_pair({"a", "b"}), Rows{pair});
  request.classes->token_types = 1;
  EXPECT_EQ(classify_pair({"a", "b"}), (Rows{{pair.ids, Ids(pair.ids.size())}}));
}

TEST_F(ClassRows, TruncatedTextKeepsItsLastToken) {
  request.model_folder = tokenizer_folder("bert");
  const Tokenizer tokenizer(request.model_folder);
  request.vocabulary_size = tokenizer.size();
  request.positions = 5;
  const Ids ids = classify(R"({"text": "one two three four five six", "label": 0})").at(0).ids;
  EXPECT_EQ(ids.size(), 5);
  EXPECT_EQ(ids.back(), tokenizer.id_of("[SEP]"));
  EXPECT_EQ(counts.faults(), "1 truncated, 0 with no target");
}

TEST_F(ClassRows, RefusesRowsThatTheModelCannotTake) {
  EXPECT_TRUE(refuses_file(R"({"input_ids": [1], "token_type_ids": [2], "label": 0})",
                           {"rows.jsonl:1", "token_type_ids[0] is 2", "0 to 1"}));
  EXPECT_TRUE(refuses_file(R"({"input_ids": [], "label": 0})", {"rows.jsonl:1", "no token"}));
  EXPECT_TRUE(refuses_file(R"({"input_ids": [1], "mood": 0})", {"rows.jsonl:1", "'mood'", "label=NAME"}));
  EXPECT_TRUE(refuses_file(R"({"input_ids": [1], "label": 2})", {"rows.jsonl:1", "'2'", "0 to 1"}));
  request.positions = 1;
  EXPECT_TRUE(refuses_file(R"({"input_ids": [1, 2], "label": 0})", {"rows.jsonl:1", "1 positions"}));
}

TEST_F(ClassRows, NumbersAndBooleansAreIds) {
  EXPECT_EQ(names_for({"2", R"(" 0")", "true", R"("False")"}), (Names{"LABEL_0", "LABEL_1", "LABEL_2"}));
  EXPECT_EQ(classes, (Ids{2, 0, 1, 0}));
  EXPECT_EQ(names_for({"1", "0"}, {"c", "b", "a"}, true), (Names{"c", "b", "a"}));
  EXPECT_TRUE(warnings.empty());
  EXPECT_EQ(names_for({"1", "2"}, {"a", "b"}).size(), 3);
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_TRUE(mentions(warnings[0], {"3 classes", "from 0"}));
}

TEST_F(ClassRows, NamesAreTheModelsIfItHasThemAll) {
  EXPECT_EQ(names_for({R"("a")", R"("c")"}, {"c", "b", "a"}, true), (Names{"c", "b", "a"}));
  EXPECT_EQ(classes, (Ids{2, 0}));
  names_for({"1", R"("3")"}, {"1", "2", "3"}, true);
  EXPECT_EQ(classes, (Ids{0, 2}));
  EXPECT_EQ(names_for({R"("true")", R"("half-true")", R"("false")"}, {"true", "false"}),
            (Names{"false", "half-true", "true"}));
  EXPECT_EQ(classes, (Ids{2, 1, 0}));
  EXPECT_TRUE(
      refuses_file(R"({"input_ids": [1], "label": "new"})", {"rows.jsonl:1", "'new'", "'half-true'"}));
}

TEST_F(ClassRows, OtherNamesAreSortedWhateverTheOrderOfRows) {
  EXPECT_TRUE(rc::check([&] {
    Names names = *rc::gen::container<Names>(rc::gen::element<std::string>("a", "B", "b c", "é", "[x"));
    names.insert(names.end(), {"z", "y"});
    Names labels;
    for (const std::string& name : names) labels.push_back('"' + name + '"');
    const Names found = names_for(labels);
    RC_ASSERT(std::adjacent_find(found.begin(), found.end(), std::greater_equal()) == found.end());
    for (size_t row = 0; row < names.size(); ++row) RC_ASSERT(found.at(classes[row]) == names[row]);
  }));
}

TEST_F(ClassRows, ATrainedHeadMustCoverTheLabels) {
  for (const Names& labels : {Names{"0", "2"}, Names{R"("a")", R"("c")"}}) {
    EXPECT_TRUE(refuses(
        [&] {
          names_for(labels, {"a", "b"}, true);
        },
        {"rows.jsonl:2", "'a', 'b'", "ignore_mismatched_sizes"}));
  }
}

TEST_F(ClassRows, RefusesWhatIsNoClass) {
  EXPECT_TRUE(refuses_labels({"0", "1.0"}, {"rows.jsonl:2", "regression"}));
  request.problem_type = ProblemType::single_label;
  for (const char* label : {"0.5", R"("3.8")"})
    EXPECT_TRUE(refuses_labels({"0", label}, {"rows.jsonl:2", "regression"}));
  for (const char* label : {"[0, 1]", R"("[0, 1]")", "{}"})
    EXPECT_TRUE(refuses_labels({"0", label}, {"rows.jsonl:2", "one class"}));
  for (const char* label : {"-1", "100000", "18446744073709551615"})
    EXPECT_TRUE(refuses_labels({"0", label}, {"rows.jsonl:2", label, "99999"}));
  EXPECT_TRUE(refuses_labels({"0", R"("")"}, {"rows.jsonl:2", "empty"}));
  EXPECT_TRUE(refuses_labels({"0", "null"}, {"rows.jsonl:2", "'label' (null)"}));
  EXPECT_TRUE(refuses_labels({"0", "1", R"("n/a")"}, {"rows.jsonl:3", "'n/a'", "rows.jsonl:1"}));
  EXPECT_TRUE(refuses_labels({"1", "true"}, {"rows.jsonl:1", "two classes"}));
  EXPECT_TRUE(refuses_labels({R"("a")", R"("a")"}, {"rows.jsonl:1", "two classes"}));
}

TEST_F(ClassRows, SpellingsOfOneNameAreOneClass) {
  EXPECT_EQ(
      names_for({R"("Caf\u00e9")", R"("bar")", R"("cafe\u0301")", R"("cafe\u0301")", R"("B AR\u00a0")"}),
      (Names{"bar", "cafe\u0301"}));
  EXPECT_EQ(classes, (Ids{1, 0, 1, 1, 0}));
  EXPECT_EQ(names_for({R"("good.")", R"("poor")", R"("good")", R"("good")"}), (Names{"good", "poor"}));
  EXPECT_EQ(names_for({R"("good")", R"("poor")"}, {"POOR", "GOOD"}, true), (Names{"POOR", "GOOD"}));
  EXPECT_EQ(classes, (Ids{1, 0}));
  EXPECT_EQ(names_for({R"("Co")", R"("CO")"}, {"CO", "Co"}, true), (Names{"CO", "Co"}));
  EXPECT_TRUE(refuses(
      [&] {
        names_for({R"("CO")", R"("co")"}, {"CO", "Co"}, true);
      },
      {"rows.jsonl:2", "could be"}));
  EXPECT_TRUE(refuses_labels({R"("yes")", R"("Yes")"}, {"two classes or more"}));
}

TEST_F(ClassRows, APrintedListIsNoName) {
  for (const std::string label : {"[0 1 1]", "['a']", "(1, 2)", "{'a', 'b'}", "tensor([1])", "[]"})
    EXPECT_TRUE(refuses_labels({R"("a")", '"' + label + '"'}, {"rows.jsonl:2", "exactly one class"}))
        << label;
  EXPECT_EQ(names_for({R"("[none]")", R"x("(other)")x"}).size(), 2);
}

}  // namespace
}  // namespace troupe::test
