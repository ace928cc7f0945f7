#include "io/checkpoint/manifest.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "io/checkpoint/piece_files.hpp"
#include "io/checksum.hpp"
#include "io/json_file.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe {
namespace {

using test::refuses;

class ManifestTest : public testing::Test {
 protected:
  ManifestTest() {
    manifest.history = "{}";
    manifest.lineage = {"run"};
    manifest.shapes["a"] = {2, 3};
    manifest.pieces.push_back({weights_state, "a", {{0, 2}, {0, 3}}});
    std::vector<float> values(6, 1);
    manifest.pieces[0].checksum = PieceWriter(scratch.path(), 0, manifest.pieces)
                                      .write(manifest.pieces[0], View::vector(values.data(), DType::f32, 6));
    manifest.write(scratch.path());
  }

  // Changes one value, and gives the file the checksum that goes with it.
  void rewrite(const std::string& pointer, const Json& value) const {
    manifest.write(scratch.path());
    Json json = read_json_object(file);
    json[Json::json_pointer(pointer)] = value;
    json.erase("checksum");
    const std::string text = json.dump();
    json["checksum"] = checksum_text(checksum_of(std::as_bytes(std::span(text))));
    write_json(file, json);
  }

  void verify() const { PieceReader(scratch.path(), Manifest::read(scratch.path()).pieces).verify(); }

  testing::AssertionResult is_refused(std::initializer_list<std::string_view> parts) const {
    return refuses([&] { verify(); }, parts);
  }

  test::Scratch scratch;
  std::filesystem::path file = scratch / Manifest::file_name;
  Manifest manifest;
};

TEST_F(ManifestTest, CannotNameAPathOutsideItsFolder) {
  EXPECT_NO_THROW(verify());
  rewrite("/tensors/0/pieces/0/writer", "../other");
  EXPECT_TRUE(is_refused({"manifest.json", "writer"}));
  // Names are sought within the writer's file.
  rewrite("/tensors/0/name", "../../other");
  EXPECT_TRUE(is_refused({"rank-00000.safetensors has no tensor"}));
}

TEST_F(ManifestTest, RefusesNumbersThatNoRunWrites) {
  for (const char* pointer : {"/step", "/cursor/rows", "/global_batch", "/tensors/0/pieces/0/rows/0"}) {
    for (const Json& value : {Json(-1), Json(1e30), Json(~uint64_t{0})}) {
      rewrite(pointer, value);
      EXPECT_TRUE(is_refused({"manifest.json is damaged", "whole number"})) << pointer;
    }
  }
  rewrite("/tensors/0/pieces/0/rows/0", 3);
  EXPECT_TRUE(is_refused({"manifest.json is damaged", "from 0 to 2"}));
}

TEST_F(ManifestTest, APieceIsNoLargerThanInItsFile) {
  rewrite("/tensors/0/pieces/0/rows/1", 1 << 30);
  EXPECT_TRUE(is_refused({"rank-00000.safetensors", "another shape"}));
}

TEST(PieceFiles, GiveAnyBoxOfPiecesOfAnyHeight) {
  constexpr int64_t rows = 20;
  constexpr int64_t cols = 4;
  const auto numbered = [](const Box& box) {
    std::vector<float> values;
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
      for (int64_t col = box.cols.begin; col < box.cols.end; ++col)
        values.push_back(static_cast<float>(row * cols + col));
    }
    return values;
  };
  const test::Scratch scratch;
  EXPECT_TRUE(rc::check([&] {
    std::vector<SavedPiece> pieces;
    for (const Range half : {Range{0, 1}, Range{1, cols}}) {
      for (int64_t row = 0; row < rows; row = pieces.back().box.rows.end)
        pieces.push_back({weights_state, "a", {{row, *rc::gen::inRange(row + 1, rows + 1)}, half}});
    }
    const PieceWriter writer(scratch.path(), 0, pieces);
    for (const SavedPiece& piece : pieces)
      writer.write(piece, View::vector(numbered(piece.box).data(), DType::f32, piece.box.size()));
    const int64_t first = *rc::gen::inRange<int64_t>(0, rows);
    const Box box{{first, *rc::gen::inRange(first + 1, rows + 1)},
                  {*rc::gen::inRange<int64_t>(0, cols), cols}};
    std::vector<float> found(box.size());
    PieceReader(scratch.path(), pieces)
        .read(weights_state, "a", box, View::vector(found.data(), DType::f32, box.size()));
    RC_ASSERT(found == numbered(box));
  }));
}

TEST_F(ManifestTest, LimitsTheSize) {
  std::filesystem::resize_file(file, (1 << 30) + 1);
  EXPECT_TRUE(is_refused({"manifest.json", "more than 1073741824 bytes"}));
}

}  // namespace
}  // namespace troupe
