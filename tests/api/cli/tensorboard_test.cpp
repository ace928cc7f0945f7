// The event files of a job, decoded here as TensorBoard would, against its trainer_state.json.
#include <csignal>
#include <cstring>

#include "core/error.hpp"
#include "tests/api/cli/saving_fixture.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

using Curve = std::vector<std::pair<int64_t, float>>;
using Curves = std::map<std::string, Curve>;

std::string_view take(std::string_view& bytes, size_t count) {
  const std::string_view rest = bytes.substr(count);
  return std::exchange(bytes, rest).substr(0, count);
}

template <class Number>
Number number_in(std::string_view bytes) {
  Number number{};
  TROUPE_ASSERT(bytes.size() == sizeof(number));
  std::memcpy(&number, bytes.data(), bytes.size());
  return number;
}

constexpr uint32_t crc32c(std::string_view bytes) {
  uint32_t crc = 0xFFFFFFFF;
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit)
    crc = ((crc ^ (bytes[bit / 8] >> bit % 8)) & 1) != 0 ? (crc >> 1) ^ 0x82F63B78 : crc >> 1;
  return ~crc;
}
static_assert(crc32c("123456789") == 0xE3069283);

std::string_view take_checked(std::string_view& bytes, size_t count) {
  const std::string_view data = take(bytes, count);
  const uint32_t crc = crc32c(data);
  EXPECT_EQ(number_in<uint32_t>(take(bytes, 4)), ((crc >> 15) | (crc << 17)) + 0xA282EAD8);
  return data;
}

int64_t take_varint(std::string_view& bytes) {
  const auto byte = static_cast<unsigned char>(take(bytes, 1)[0]);
  return byte < 0x80 ? byte : byte - 0x80 + (take_varint(bytes) << 7);
}

struct Field {
  int64_t integer = 0;
  std::string_view bytes;
};

std::multimap<int64_t, Field> fields_in(std::string_view message) {
  std::multimap<int64_t, Field> fields;
  while (!message.empty()) {
    const int64_t key = take_varint(message);
    const int64_t type = key % 8;
    const int64_t integer = type == 1 ? 8 : type == 5 ? 4 : take_varint(message);
    fields.emplace(key / 8, Field{integer, take(message, type == 0 ? 0 : integer)});
  }
  return fields;
}

void add_event(std::string_view event, Curves& curves) {
  const auto fields = fields_in(event);
  const int64_t step = fields.find(2)->second.integer;
  if (fields.contains(7)) {
    for (auto& [tag, curve] : curves) std::erase_if(curve, [&](auto point) { return point.first >= step; });
  }
  if (!fields.contains(5)) return;
  for (const auto& [number, field] : fields_in(fields.find(5)->second.bytes)) {
    const auto value = fields_in(field.bytes);
    curves[std::string(value.find(1)->second.bytes)].emplace_back(
        step, number_in<float>(value.find(2)->second.bytes));
  }
}

Curves curves_in(const fs::path& folder) {
  Curves curves;
  for (const std::string& name : names_in(folder)) {
    const std::string file = read_file(folder / name);
    EXPECT_TRUE(name.starts_with("events.out.tfevents.") && mentions(file.substr(0, 48), {"brain.Event:2"}));
    for (std::string_view bytes = file; !bytes.empty();)
      add_event(take_checked(bytes, number_in<uint64_t>(take_checked(bytes, 8))), curves);
  }
  return curves;
}

class TensorBoard : public SavingJobs {
 protected:
  void expect_the_log_in(const fs::path& folder) const {
    Curves curves = curves_in(folder);
    for (const auto& [tag, key] : Flags{{"train/loss", "loss"},
                                        {"train/grad_norm", "grad_norm"},
                                        {"train/learning_rate", "learning_rate"},
                                        {"train/epoch", "epoch"},
                                        {"train/train_loss", "train_loss"},
                                        {"eval/loss", "eval_loss"}}) {
      Curve expected;
      for (const Json& entry : logged(scratch_ / "out", key == "epoch" ? "loss" : key))
        expected.emplace_back(entry["step"].get<int64_t>(), entry[key].get<float>());
      EXPECT_FALSE(expected.empty());
      EXPECT_EQ(curves[tag], expected) << tag;
    }
  }

  const Flags reporting_{{"report_to", "tensorboard"}, {"eval_split", "0.2"}, {"eval_steps", "5"}};
  const fs::path logs_ = scratch_ / "logs/first";
  const Flags in_logs_ = reporting_ | Flags{{"logging_dir", logs_}};
};

TEST_F(TensorBoard, GetsTheLogOnlyWhenAskedAndWholeInEachNewFolder) {
  ASSERT_TRUE(succeeds("silent", {{"logging_dir", logs_}}));
  EXPECT_FALSE(fs::exists(logs_) || fs::exists(scratch_ / "silent/runs"));
  ASSERT_TRUE(succeeds("out", reporting_));
  const Names runs = names_in(scratch_ / "out/runs");
  ASSERT_EQ(runs.size(), 1);
  expect_the_log_in(scratch_ / "out/runs" / *runs.begin());
  ASSERT_TRUE(succeeds("out", reporting_ | latest_ | Flags{{"max_steps", "12"}}));
  ASSERT_EQ(names_in(scratch_ / "out/runs"), runs);
  EXPECT_EQ(names_in(scratch_ / "out/runs" / *runs.begin()).size(), 2);
  expect_the_log_in(scratch_ / "out/runs" / *runs.begin());
  ASSERT_TRUE(succeeds("out", reporting_ | latest_ | Flags{{"run_name", "tides/2"}, {"max_steps", "14"}}));
  expect_the_log_in(scratch_ / "out/runs/tides-2");
}

TEST_F(TensorBoard, NoStepIsDoubledByARestartOrByResuming) {
  const Flags longer = in_logs_ | Flags{{"max_steps", "400"}, {"save_steps", "100"}, {"log_level", "debug"}};
  Running running(command("train", job("out", longer)));
  running.await_message("step 110/");
  EXPECT_GT(fs::file_size(logs_ / *names_in(logs_).begin()), 55 * 100);
  ::kill(running.rank_process(0), SIGKILL);
  ASSERT_TRUE(ends_with(0, running.wait(), {"Restart 1"}));
  expect_the_log_in(logs_);
  const Flags shorter{{"overwrite_output_dir", "true"}, {"max_steps", "210"}};
  ASSERT_TRUE(succeeds("out", longer | from("out/checkpoint-200") | shorter));
  expect_the_log_in(logs_);
}

TEST_F(TensorBoard, AFolderThatCannotBeWrittenIsRefused) {
  scratch_.write("logs", "a file");
  EXPECT_TRUE(is_refused("out", in_logs_, {"logs/first", "logging_dir"}));
  EXPECT_FALSE(fs::exists(scratch_ / "out"));
}

// A terminal takes the messages, since the limit on files would stop them too.
TEST_F(TensorBoard, AFailedWriteWarnsAndIsMadeUpFor) {
  const Flags longer{{"max_steps", "600"}, {"save_strategy", "no"}};
  Running running(command("train", job("out", in_logs_ | longer)), {}, Running::Errors::terminal);
  running.await_message("eval_loss");
  fail_writes(running.id());
  running.await_message("The run goes on");
  fail_writes(running.id(), false);
  ASSERT_TRUE(ends_with(0, running.wait(), {"File too large"}));
  expect_the_log_in(logs_);
}

}  // namespace
}  // namespace troupe::test
