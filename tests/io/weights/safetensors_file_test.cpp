#include "io/weights/safetensors_file.hpp"

#include <gmock/gmock.h>
#include <rapidcheck.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <array>
#include <bit>
#include <csignal>
#include <cstdlib>

#include "core/error.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe {
namespace {

using test::refuses;
using testing::ElementsAre;

constexpr auto writable = SafetensorsFile::Access::write;

std::string length_prefix(uint64_t length) {
  const auto bytes = std::bit_cast<std::array<char, 8>>(length);
  return {bytes.begin(), bytes.end()};
}

std::string with_header(const std::string& header, size_t data_bytes) {
  return length_prefix(header.size()) + header + std::string(data_bytes, '\0');
}

std::string entry(const char* name, const char* type, const char* shape, const char* offsets) {
  return fmt::format(R"("{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}]}})", name, type, shape,
                     offsets);
}

View view_of(std::vector<float>& values) {
  return View::vector(values.data(), DType::f32, std::ssize(values));
}

std::vector<float> read_box(const SafetensorsFile& file, const std::string& name, const Box& box) {
  std::vector<float> values(box.size());
  file.read(name, box, view_of(values));
  return values;
}

Range any_range(int64_t extent) {
  const int64_t begin = *rc::gen::inRange<int64_t>(0, extent + 1);
  return {begin, *rc::gen::inRange<int64_t>(begin, extent + 1)};
}

DType any_type() { return *rc::gen::element(DType::f32, DType::bf16, DType::f16); }

class SafetensorsFileTest : public testing::Test {
 protected:
  testing::AssertionResult refuses_bytes(const std::string& bytes, std::string_view reason) const {
    return refuses([&] { SafetensorsFile{scratch.write("bad.safetensors", bytes)}; },
                   {"bad.safetensors", reason});
  }

  testing::AssertionResult refuses_entries(const std::string& entries, size_t data_bytes,
                                           std::string_view reason) const {
    return refuses_bytes(with_header("{" + entries + "}", data_bytes), reason);
  }

  test::Scratch scratch;
  std::filesystem::path path = scratch / "tensors.safetensors";
};

TEST_F(SafetensorsFileTest, AnyBoxesInAnyTypesBehaveAsOnAMatrix) {
  EXPECT_TRUE(rc::check([&] {
    const int64_t matrices = *rc::gen::inRange<int64_t>(1, 4);
    const int64_t rows = matrices * *rc::gen::inRange<int64_t>(1, 4);
    const int64_t cols = *rc::gen::inRange<int64_t>(1, 9);
    const std::vector<int64_t> shape =
        matrices == 1 ? std::vector{rows, cols} : std::vector{matrices, rows / matrices, cols};
    SafetensorsFile::create(path, {{"a", any_type(), {3}}, {"b", any_type(), shape}, {"c", any_type(), {3}}});
    const SafetensorsFile file(path, writable);
    std::vector<float> matrix(rows * cols);

    // Whole numbers up to 256 are exact in all three types.
    float next = 1;
    for (int round = 0; round < 3; ++round) {
      const Box box{any_range(rows), any_range(cols)};
      std::vector<float> values;
      for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
        for (int64_t col = box.cols.begin; col < box.cols.end; ++col) {
          values.push_back(matrix[row * cols + col] = next++);
        }
      }
      std::vector<float> memory(values.size());
      const View typed = View::vector(memory.data(), any_type(), box.size());
      if (!values.empty()) convert(values.data(), DType::f32, typed.data, typed.dtype, box.size());
      file.write("b", box, typed);
      RC_ASSERT(read_box(file, "b", box) == values);
    }
    RC_ASSERT(read_box(SafetensorsFile(path), "b", {{0, rows}, {0, cols}}) == matrix);
    for (const char* neighbour : {"a", "c"}) {
      RC_ASSERT(read_box(file, neighbour, {{0, 1}, {0, 3}}) == std::vector<float>(3));
    }
  }));
}

TEST_F(SafetensorsFileTest, ConvertsRowsLongerThanItsBuffer) {
  const int64_t cols = 300'001;
  SafetensorsFile::create(path, {{"wide", DType::f16, {2, cols}}});
  const SafetensorsFile file(path, writable);
  for (const Box& box : {Box{{0, 2}, {0, cols}}, Box{{0, 2}, {5, cols}}}) {
    std::vector<float> values(box.size());
    for (size_t index = 0; index < values.size(); ++index) values[index] = static_cast<float>(index % 2039);
    file.write("wide", box, view_of(values));
    EXPECT_TRUE(read_box(file, "wide", box) == values);
  }
}

TEST_F(SafetensorsFileTest, KeepsMetadataAndAlignsEveryTensor) {
  SafetensorsFile::create(
      path, {{"odd", DType::bf16, {3}}, {"scalar", DType::f32, {}}, {"none", DType::f32, {0, 4}}},
      {{"step", "12"}});
  const SafetensorsFile file(path);
  EXPECT_EQ(file.metadata().at("step"), "12");
  EXPECT_THAT(file.names(), ElementsAre("none", "odd", "scalar"));
  EXPECT_THAT(read_box(file, "scalar", {{0, 1}, {0, 1}}), ElementsAre(0));
  EXPECT_EQ(read_safetensors_header(File(path, File::Mode::read)).tensors.at("scalar").place.begin % 4, 0);
}

TEST_F(SafetensorsFileTest, ReservesItsSpaceOrLeavesNoFile) {
  SafetensorsFile::create(path, {{"a", DType::f32, {1 << 18}}});
  struct stat status {};
  ASSERT_EQ(::stat(path.c_str(), &status), 0);
  EXPECT_GE(status.st_blocks * 512, 1 << 20);

  // A limit on the size of files stands in for a full disk, and is set in a child process.
  EXPECT_EXIT(
      {
        const rlimit limit({4096, 4096});
        ::setrlimit(RLIMIT_FSIZE, &limit);
        std::signal(SIGXFSZ, SIG_IGN);
        try {
          SafetensorsFile::create(path, {{"a", DType::f32, {1 << 18}}});
        } catch (const RunError& error) {
          std::_Exit(test::mentions(error.what(), {"cannot reserve", "free some space"}) ? 0 : 1);
        }
      },
      testing::ExitedWithCode(0), "");
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(SafetensorsFileTest, OtherTypesMatterOnlyWhenAskedFor) {
  const std::string header =
      fmt::format("{{{}, {}, {}}}", entry("ids", "I64", "2", "0, 16"),
                  entry("mask", "F32", "1, 1, 2", "16, 24"), entry("bias", "F32", "2", "24, 32"));
  const SafetensorsFile file(scratch.write("mixed.safetensors", with_header(header, 32)));
  const Box pair{{0, 1}, {0, 2}};
  EXPECT_THAT(read_box(file, "bias", pair), ElementsAre(0, 0));
  EXPECT_TRUE(refuses([&] { file.info("ids"); }, {"ids", "I64"}));
  EXPECT_EQ(file.raw("ids").bytes, 16);
  EXPECT_THAT(read_box(file, "mask", pair), ElementsAre(0, 0));
  EXPECT_TRUE(refuses([&] { read_box(file, "mask", {{1, 2}, {0, 2}}); }, {"mask", "[1, 1, 2]"}));
  EXPECT_TRUE(refuses([&] { file.info("absent"); }, {"absent"}));
  EXPECT_TRUE(refuses([&] { read_box(file, "bias", {{0, 1}, {1, 3}}); }, {"bias", "[2]", "[1, 3)"}));
  EXPECT_TRUE(refuses([&] { read_box(file, "bias", {{1, 2}, {0, 2}}); }, {"bias", "rows [1, 2)"}));
}

TEST_F(SafetensorsFileTest, RefusesWhatIsNotSafetensors) {
  EXPECT_TRUE(
      refuses_bytes("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"));
  EXPECT_TRUE(refuses_bytes("<!DOCTYPE html><html></html>", "the limit is 100000000"));
  EXPECT_TRUE(refuses_bytes(length_prefix(~uint64_t{0}), "the limit is 100000000"));
  EXPECT_TRUE(refuses_bytes(with_header("{", 0), "not a JSON object"));
  EXPECT_TRUE(
      refuses_bytes(with_header(std::string(100'000, '[') + std::string(100'000, ']'), 0), "JSON object"));
  EXPECT_TRUE(refuses([&] { SafetensorsFile{scratch.path()}; }, {"not a plain file"}));
  EXPECT_TRUE(refuses([&] { SafetensorsFile{path, writable}; }, {"No such file"}));
}

TEST_F(SafetensorsFileTest, LimitsTheJsonOfItsHeader) {
  EXPECT_TRUE(refuses_entries(R"("a": )" + std::string(200, '['), 0, "limit of 200 levels"));
  std::string commas;
  commas.resize(20'000'000, ',');
  EXPECT_TRUE(refuses_entries(commas, 0, "limit of 20000000 values"));
}

TEST_F(SafetensorsFileTest, RefusesEntriesThatDoNotAddUp) {
  EXPECT_TRUE(refuses_entries(R"("a": 3)", 0, "a has no dtype"));
  EXPECT_TRUE(refuses_entries(R"("__metadata__": {"format": 1})", 0, "metadata"));
  EXPECT_TRUE(refuses_entries(entry("a", "F32", "-1", "0, 4"), 4, "shape"));
  EXPECT_TRUE(refuses_entries(entry("a", "F32", "1.5", "0, 4"), 4, "shape"));
  EXPECT_TRUE(refuses_entries(entry("a", "F32", "1", "4, 0"), 4, "data_offsets"));
  EXPECT_TRUE(refuses_entries(entry("a", "F32", "1", "0"), 4, "data_offsets"));
  EXPECT_TRUE(refuses_entries(entry("a", "U8", "1", "0, 18446744073709551615"), 4, "data_offsets"));
  EXPECT_TRUE(refuses_entries(entry("a", "F32", "3", "0, 8"), 8, "does not fit F32 of shape [3]"));
  EXPECT_TRUE(refuses_entries(entry("a", "F32", "4294967296, 4294967296", "0, 0"), 0, "does not fit"));
  EXPECT_TRUE(refuses_entries(entry("a", "F32", "1", "4, 8"), 8, "gap"));
  EXPECT_TRUE(refuses_entries(entry("a", "F32", "1", "0, 4"), 9, "5 bytes follow"));
  EXPECT_TRUE(
      refuses_entries(entry("a", "F32", "2", "0, 8") + "," + entry("b", "F32", "1", "4, 8"), 8, "overlaps"));
}

TEST_F(SafetensorsFileTest, RefusesAFileCutAnywhere) {
  SafetensorsFile::create(path, {{"a", DType::f32, {2, 3}}});
  const std::string whole = read_file(path);
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_TRUE(refuses_bytes(whole.substr(0, size), "cut short"));
}

TEST_F(SafetensorsFileTest, AChangedByteIsRefusedOrStillReadable) {
  SafetensorsFile::create(path, {{"a", DType::f32, {2, 3}}, {"b", DType::bf16, {5}}});
  const std::string whole = read_file(path);
  EXPECT_TRUE(rc::check([&] {
    std::string bytes = whole;
    bytes[*rc::gen::inRange<size_t>(0, bytes.size())] = *rc::gen::elementOf(std::string("0159-,[]{}\" \xff"));
    try {
      const SafetensorsFile file(scratch.write("changed.safetensors", bytes));
      read_box(file, "a", {{0, 2}, {0, 3}});
      read_box(file, "b", {{0, 1}, {0, 5}});
    } catch (const InputError&) {
      RC_SUCCEED("refused");
    }
  }));
}

}  // namespace
}  // namespace troupe
