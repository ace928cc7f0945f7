// Labels that are amounts, or several to a row.
#include <fmt/format.h>
#include <rapidcheck.h>

#include "tests/io/data/dataset_fixture.hpp"

namespace troupe::test {
namespace {

class ValueRows : public DatasetTest {
 protected:
  using Texts = std::vector<std::string>;
  using Table = std::vector<std::vector<float>>;

  static std::string rows_with(const Texts& labels) {
    std::string bytes;
    for (const std::string& label : labels) bytes += R"({"input_ids": [1], "label": )" + label + "}\n";
    return bytes;
  }

  // Finds the classes of rows with these labels, given as JSON, and returns the rows' values.
  Table values_for(const Texts& labels, const Texts& model_labels = {"LABEL_0", "LABEL_1"},
                   bool has_head = false) {
    write_file(dataset_path, rows_with(labels));
    find_files();
    request.classes = find_classes(request, model_labels, has_head);
    const TokenStore store = read_store();
    if (request.classes->problem == ProblemType::single_label) return {};
    Table table(store.rows(), std::vector<float>(request.classes->names.size()));
    for (int64_t row = 0; row < store.rows(); ++row) store.read_values(row, table[row]);
    return table;
  }

  testing::AssertionResult refuses_values(const Texts& labels,
                                          std::initializer_list<std::string_view> parts) {
    return refuses([&] { values_for(labels); }, parts);
  }

  ProblemType problem() const { return request.classes->problem; }
};

TEST_F(ValueRows, OneFractionMakesAllNumbersAmounts) {
  EXPECT_EQ(values_for({"3", R"(" -1.5")", "2.0", "1e3"}), (Table{{3}, {-1.5}, {2}, {1000}}));
  EXPECT_EQ(problem(), ProblemType::regression);
  EXPECT_TRUE(refuses_values({"0.5", R"("n/a")"}, {"rows.jsonl:2", "numbers", "problem_type"}));
  EXPECT_TRUE(refuses_values({"0.5", "1e39"}, {"rows.jsonl:2", "1 number"}));
  EXPECT_TRUE(refuses(
      [&] {
        values_for({"0.5"}, {"a", "b"}, true);
      },
      {"1 scores", "ignore_mismatched_sizes"}));
}

TEST_F(ValueRows, NumbersThatAreTheModelsNamesStayClasses) {
  for (const Texts& names : {Texts{"0.0", "1.0"}, Texts{"0.5", "1.5"}}) {
    values_for(names, names, true);
    EXPECT_EQ(problem(), ProblemType::single_label);
  }
}

TEST_F(ValueRows, ProblemTypeDecidesWhatTheLabelsLeaveOpen) {
  const std::vector<Texts> open{{"1.0", "0.0"}, {"[2, 0]", "[1, 2]"}, {"[1]", "[0]"}, {R"("a")", R"(["b"])"}};
  for (const Texts& labels : open)
    EXPECT_TRUE(refuses_values(labels, {"rows.jsonl:", "problem_type"})) << labels[0];

  request.problem_type = ProblemType::regression;
  EXPECT_EQ(values_for(open[0]), (Table{{1}, {0}}));
  EXPECT_EQ(values_for(open[1]), (Table{{2, 0}, {1, 2}}));
  EXPECT_TRUE(refuses_values({"[1, 2]", "[1]"}, {"rows.jsonl:2", "2 numbers"}));
  request.problem_type = ProblemType::multi_label;
  EXPECT_EQ(values_for(open[1]), (Table{{1, 0, 1}, {0, 1, 1}}));
  EXPECT_EQ(values_for(open[2]), (Table{{1}, {0}}));
  EXPECT_EQ(values_for(open[2], {"a", "b"}, true), (Table{{0, 1}, {1, 0}}));
  EXPECT_EQ(values_for(open[3]), (Table{{1, 0}, {0, 1}}));
  EXPECT_EQ(values_for({R"("b c, a")", R"("[a]")"}), (Table{{1, 1}, {1, 0}}));
  request.problem_type = ProblemType::single_label;
  values_for(open[0]);
  EXPECT_EQ(request.classes->names.size(), 2);
  EXPECT_TRUE(refuses_values({"0", "0.5"}, {"rows.jsonl:2", "problem_type"}));
  EXPECT_TRUE(refuses_values(open[1], {"rows.jsonl:1", "problem_type"}));
}

TEST_F(ValueRows, AListMayBePrintedInAnyWay) {
  for (const char* marks :
       {"[0, 1, 1]", "[false, true, true]", R"("[0.0, 1.0, 1.0]")", R"("[0. 1. 1.]")", R"x("(0, 1, 1)")x",
        R"("[False, True, True]")", R"x("tensor([0., 1., 1.])")x", R"x("array([0, 1, 1], dtype=int64)")x"})
    EXPECT_EQ(values_for({marks, "[0.25, 0, 0]"}), (Table{{0, 1, 1}, {0.25, 0, 0}})) << marks;
  for (const char* names : {R"(["c, d", "b's"])", R"("[\"c, d\", \"b's\"]")", R"("['c, d' \"b's\"]")",
                            R"("{'b\\'s', 'c, d'}")"}) {
    EXPECT_EQ(values_for({names, R"(["a"])", R"("[]")"}), (Table{{0, 1, 1}, {1, 0, 0}, {0, 0, 0}})) << names;
    EXPECT_EQ(request.classes->names, (Texts{"a", "b's", "c, d"}));
  }
}

TEST_F(ValueRows, NamesAndIdsGiveTheMarksThatTheyStandFor) {
  EXPECT_TRUE(rc::check([&] {
    auto sets = *rc::gen::container<std::vector<int>>(rc::gen::inRange(0, 16));
    sets.insert(sets.end(), {15, 0});
    Texts names;
    Texts ids;
    Table marks;
    for (const int set : sets) {
      std::vector<int> own_ids;
      Texts own_names;
      marks.emplace_back(4);
      for (int id = 3; id >= 0; --id) {
        if (set / (1 << id) % 2 == 0) continue;
        marks.back()[id] = 1;
        own_ids.push_back(id);
        own_names.push_back(fmt::format(R"("tag {}")", id));
      }
      ids.push_back(fmt::format("[{}]", fmt::join(own_ids, ",")));
      names.push_back(fmt::format("[{}]", fmt::join(own_names, ",")));
    }
    RC_ASSERT(values_for(names) == marks);
    RC_ASSERT(values_for(ids) == marks);
  }));
}

TEST_F(ValueRows, SeveralLabelsMustSuitTheHeadAndEachOther) {
  EXPECT_EQ(values_for({R"(["Wet"])", "[]"}, {"wet", "cold"}, true), (Table{{1, 0}, {0, 0}}));
  EXPECT_TRUE(refuses_file(rows_with({R"(["dry"])"}), {"rows.jsonl:1", "'dry'", "'wet', 'cold'"}));
  for (const Texts& labels : {Texts{R"(["dry"])"}, Texts{"[0, 1, 0]"}, Texts{"[2]", "[]"}})
    EXPECT_TRUE(refuses([&] { values_for(labels, {"wet", "cold"}, true); }, {"ignore_mismatched_sizes"}));
  EXPECT_TRUE(refuses_values({"[0]", "[0, 0, 3, -100]"}, {"rows.jsonl:2", "different ids"}));
  EXPECT_TRUE(refuses_values({"[0, 1]", R"(["n/a"])"}, {"rows.jsonl:2", "throughout"}));
  for (const char* label : {"[[0, 1]]", "[null]", R"({"a": 1})", R"("['a]")"})
    EXPECT_TRUE(refuses_values({"[0, 1]", label}, {"rows.jsonl:2", "flat list"})) << label;
}

TEST_F(ValueRows, AHeldOutRowIsKnownByItsValuesToo) {
  const EncodedRow row{.ids = {1}, .class_id = 0, .values = {0.5}};
  EncodedRow other = row;
  EXPECT_EQ(row.checksums(), other.checksums());
  other.values = {0.25};
  EXPECT_NE(row.checksums(), other.checksums());
}

}  // namespace
}  // namespace troupe::test
