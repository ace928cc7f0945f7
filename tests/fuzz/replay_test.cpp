// The fuzzer's seeds, and the inputs with which it once broke a parser.
#include <gtest/gtest.h>

#include <map>
#include <regex>

#include "tests/fuzz/targets/parsers.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

class HostileFiles : public testing::TestWithParam<std::string> {};

TEST_P(HostileFiles, AreRefusedAndSoundOnesTaken) {
  int files = 0;
  for (const auto& file : std::filesystem::directory_iterator(fixture("hostile") / GetParam())) {
    EXPECT_EQ(parses(GetParam(), read_file(file)), file.path().filename().string().starts_with("sound"))
        << file.path();
    ++files;
  }
  EXPECT_GT(files, 0);
}

TEST_P(HostileFiles, WithAnyOneNumberHugeAreReadOrRefused) {
  const std::regex number(R"(-?\b\d+(\.\d+)?\b)");
  for (const auto& file : std::filesystem::directory_iterator(fixture("hostile") / GetParam())) {
    if (!file.path().filename().string().starts_with("sound")) continue;
    const std::string text = read_file(file);
    for (std::sregex_iterator found(text.begin(), text.end(), number), end; found != end; ++found) {
      for (const char* huge : {"4294967297", "18446744073709551615", "1e300"}) {
        EXPECT_NO_THROW(
            parses(GetParam(), std::string(text).replace(found->position(), found->length(), huge)))
            << file.path() << " with " << huge << " at byte " << found->position();
      }
    }
  }
}

TEST_P(HostileFiles, OfAnyDepthOverflowNoStack) {
  constexpr size_t depth = 300'000;
  const std::string lists = std::string(depth, '[') + std::string(depth, ']');
  const std::string json = R"({"model": )" + lists + R"(, "history": )" + lists + "}";
  const uint64_t size = json.size();
  const std::map<std::string, std::string> special{
      {"safetensors", std::string(reinterpret_cast<const char*>(&size), sizeof size) + json},
      {"template", "{{ " + lists + " }}"},
      {"request", std::string(depth, '\x91')},
      {"step_request", "\x82\xA2op\xA5steps\xA1x" + std::string(depth, '\x91')},
      {"file_request", std::string(depth, '\x91')},
      {"rank_message", std::string(depth, '\x91')},
      {"machine_message", std::string(depth, '\x91')},
      {"hub_dataset", "200\n\n" + json},
      {"mlflow", "200\n\n" + json},
      {"dataset_layout", "---\nconfigs: " + lists + "\n---\n"},
      {"history", read_file(fixture("hostile/history/sound")) + json},
      {"spool", json + "\n"},
      {"completions", json + "\n"},
      {"csv", "text\n" + lists}};
  // A row may hold anything in a column that is not read.
  EXPECT_EQ(parses(GetParam(), special.contains(GetParam()) ? special.at(GetParam()) : json),
            GetParam() == "csv" || GetParam() == "json");
}

INSTANTIATE_TEST_SUITE_P(, HostileFiles,
                         testing::Values("safetensors", "manifest", "tokenizer", "template", "deepspeed",
                                         "yaml", "csv", "json", "request", "step_request", "tinker_pass",
                                         "tinker_json", "tinker_keys", "tinker_url", "slurm_text",
                                         "file_request", "client_places", "save_path", "rank_message",
                                         "machine_message", "certificate", "job_file", "accelerate",
                                         "model_config", "adapter_config", "shard_index", "quantised",
                                         "tokenizer_config", "outline", "objective_state", "history",
                                         "dataset_layout", "row_formats", "spool", "completions", "slurm_run",
                                         "columnar", "save_record", "http_requests", "hub_model",
                                         "hub_dataset", "mlflow"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace troupe::test
