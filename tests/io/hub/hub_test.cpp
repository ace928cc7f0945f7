#include "io/hub/hub.hpp"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <atomic>
#include <future>
#include <thread>

#include "core/claim_file.hpp"
#include "core/error.hpp"
#include "io/hub/sha256.hpp"
#include "tests/io/hub/mock_hub.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using test::MockHub;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Fault = MockHub::Fault;

constexpr const char* weights_name = "model.safetensors";
constexpr const char* index_name = "model.safetensors.index.json";

// No two stretches are alike, so bytes in the wrong place show.
std::string make_weights(int first) {
  std::string weights;
  for (int number = first; weights.size() < 40'000; ++number) weights += std::to_string(number);
  weights.resize(40'000);
  return weights;
}

class HubTest : public testing::Test {
 protected:
  HubTest() {
    hub.state().files = {{"config.json", "{}"},  {"tokenizer.json", "tokens"}, {"vocab.json", "words"},
                         {"README.md", "about"}, {"pytorch_model.bin", "old"}, {weights_name, weights}};
  }

  fs::path fetch() const { return fetch_model(request, Environment(variables)); }

  testing::AssertionResult refused(std::initializer_list<std::string_view> parts) const {
    return test::refuses([&] { fetch(); }, parts);
  }

  void shard() {
    auto& files = hub.state().files;
    files.erase(weights_name);
    files["one.safetensors"] = weights;
    files["more/two.safetensors"] = make_weights(7);
    files[index_name] = R"({"weight_map": {"a": "one.safetensors", "b": "more/two.safetensors"}})";
  }

  // The Range header of each request to the storage.
  std::vector<std::string> ranges() {
    std::vector<std::string> headers;
    for (const MockHub::Request& seen : hub.state().requests) {
      if (seen.to_storage) headers.push_back(seen.range);
    }
    return headers;
  }

  test::Scratch scratch;
  MockHub hub;
  std::string weights = make_weights(0);
  fs::path cached = scratch / "cache/models--owner--tiny";
  std::vector<std::string> warnings;
  std::map<std::string, std::string> variables{{"HF_HUB_CACHE", scratch / "cache"},
                                               {"HF_ENDPOINT", hub.endpoint()}};
  HubRequest request{.name_or_path = MockHub::model,
                     .on_warning = [this](const std::string& message) { warnings.push_back(message); },
                     .retry_pause = 0ms};
};

TEST(Sha256, MatchesTheStandardsExamples) {
  const test::Scratch scratch;
  EXPECT_EQ(sha256_of(File(scratch.write("short", "abc"), File::Mode::read)),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(sha256_of(File(scratch.write("long", std::string(1'000'000, 'a')), File::Mode::read)),
            "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

TEST_F(HubTest, PathsNeverReachTheNetwork) {
  request.name_or_path = scratch.path();
  EXPECT_EQ(fetch(), scratch.path());
  request.name_or_path = scratch.write("config.json", "{}");
  EXPECT_TRUE(refused({"is a file"}));
  for (const char* path :
       {"./absent", "../absent", "/absent/model", "~/absent", "a/b/c", "absent/", "a b", ""}) {
    request.name_or_path = path;
    EXPECT_TRUE(refused({path, "is not a folder"}));
  }
  request = {.name_or_path = MockHub::model, .revision = "../main"};
  EXPECT_TRUE(refused({"../main"}));
  EXPECT_THAT(hub.state().requests, IsEmpty());
}

TEST_F(HubTest, DownloadsWhatIsNeededIntoTheStandardLayout) {
  const fs::path folder = fetch();
  EXPECT_THAT(hub.downloads(), ElementsAre("config.json", "tokenizer.json", "vocab.json", weights_name));
  EXPECT_EQ(folder, cached / "snapshots" / hub.state().commit);
  EXPECT_EQ(read_file(cached / "refs/main"), hub.state().commit);
  EXPECT_EQ(read_file(folder / weights_name), weights);
  EXPECT_EQ(fs::read_symlink(folder / weights_name),
            "../../blobs/" + sha256_of(File(folder / weights_name, File::Mode::read)));

  hub.state().requests.clear();
  EXPECT_EQ(fetch(), folder);
  EXPECT_EQ(hub.state().requests.size(), 1);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(HubTest, DownloadsShardsAndAnOlderVocabulary) {
  shard();
  hub.state().files.erase("tokenizer.json");
  request.revision = hub.state().revision = "refs/pr/3";
  const fs::path folder = fetch();
  EXPECT_THAT(hub.downloads(), ElementsAre("config.json", "vocab.json", index_name, "more/two.safetensors",
                                           "one.safetensors"));
  EXPECT_EQ(read_file(folder / "more/two.safetensors"), make_weights(7));
  EXPECT_EQ(read_file(cached / "refs/refs/pr/3"), hub.state().commit);
}

TEST_F(HubTest, DownloadsAWordListAndChatTemplates) {
  auto& files = hub.state().files;
  files = {{"config.json", "{}"},
           {"vocab.txt", "words"},
           {"chat_template.jinja", "chat"},
           {"additional_chat_templates/tool_use.jinja", "tools"},
           {weights_name, weights}};
  const fs::path folder = fetch();
  for (const auto& [name, contents] : files) EXPECT_EQ(read_file(folder / name), contents) << name;
}

TEST_F(HubTest, DownloadsAnAdapter) {
  const auto fetch_it = [&] { return fetch_adapter(request, Environment(variables)); };
  EXPECT_TRUE(test::refuses(fetch_it, {"adapter_config.json", "PEFT's format"}));
  hub.state().files = {{"adapter_config.json", "{}"}, {"tokenizer.json", "tokens"}, {"README.md", "about"}};
  EXPECT_TRUE(test::refuses(fetch_it, {"has no adapter_model.safetensors"}));
  hub.state().files["adapter_model.bin"] = "old";
  EXPECT_TRUE(test::refuses(fetch_it, {"pickled", "hf download owner/tiny", "save_file"}));

  hub.state().commit = std::string(40, 'b');
  hub.state().files["adapter_model.safetensors"] = weights;
  const fs::path folder = fetch_it();
  EXPECT_THAT(hub.downloads(),
              ElementsAre("adapter_config.json", "tokenizer.json", "adapter_model.safetensors"));
  EXPECT_EQ(read_file(folder / "adapter_model.safetensors"), weights);
  variables["HF_HUB_OFFLINE"] = "1";
  EXPECT_EQ(fetch_it(), folder);
  EXPECT_TRUE(refused({"lacks config.json"}));
}

TEST_F(HubTest, SaysHowToConvertAPickledAdapterInAFolder) {
  const auto fetch_it = [&] { return fetch_adapter(request, Environment(variables)); };
  request.name_or_path = scratch.write("adapter/adapter_model.bin", "old");
  EXPECT_TRUE(test::refuses(fetch_it, {"adapter_name_or_path", "holds adapter_config.json"}));
  request.name_or_path = scratch / "adapter";
  EXPECT_TRUE(test::refuses(fetch_it, {"pickled", request.name_or_path + "/adapter_model.safetensors"}));
  scratch.write("adapter/adapter_model.safetensors", weights);
  EXPECT_EQ(fetch_it(), scratch / "adapter");
}

TEST_F(HubTest, ANewCommitReusesUnchangedFiles) {
  const fs::path first = fetch();
  hub.state().commit = std::string(40, 'b');
  hub.state().files["config.json"] = R"({"new": true})";
  hub.state().requests.clear();
  EXPECT_EQ(read_file(fetch() / weights_name), weights);
  EXPECT_THAT(hub.downloads(), ElementsAre("config.json"));
  EXPECT_EQ(read_file(first / "config.json"), "{}");
}

TEST_F(HubTest, ReportsProgressUpToTheTotal) {
  std::vector<int64_t> reports;
  request.on_progress = [&](const std::string& file, int64_t done, int64_t total) {
    if (file == weights_name) reports.push_back(total - done);
  };
  hub.state().faults = {Fault::drop_halfway};
  fetch();
  EXPECT_THAT(reports, testing::Contains(20'000));
  EXPECT_THAT(reports, testing::Contains(0).Times(1));
  EXPECT_EQ(reports.back(), 0);
}

TEST_F(HubTest, TheCallerMayRefuseAModelByItsConfig) {
  request.before_download = [](const fs::path& folder) {
    throw InputError("{}", read_file(folder / "config.json"));
  };
  EXPECT_TRUE(refused({"{}"}));
  EXPECT_THAT(hub.downloads(), ElementsAre("config.json"));
}

TEST_F(HubTest, ResumesWhereAnEarlierRunStopped) {
  hub.state().faults.assign(5, Fault::unavailable);
  hub.state().faults.front() = Fault::drop_halfway;
  EXPECT_TRUE(refused({"HTTP 503", "resumes"}));
  EXPECT_FALSE(fs::exists(cached / "snapshots" / hub.state().commit / weights_name));

  hub.state().requests.clear();
  EXPECT_EQ(read_file(fetch() / weights_name), weights);
  EXPECT_THAT(ranges(), ElementsAre("bytes=20000-"));
}

TEST_F(HubTest, KeepsTryingWhileBytesArrive) {
  hub.state().faults.assign(8, Fault::drop_halfway);
  EXPECT_EQ(read_file(fetch() / weights_name), weights);
}

TEST_F(HubTest, LeavesASilentConnection) {
  variables["HF_HUB_DOWNLOAD_TIMEOUT"] = "0.5";
  hub.state().faults = {Fault::stall_halfway};
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(read_file(fetch() / weights_name), weights);
  EXPECT_LT(std::chrono::steady_clock::now() - start, 20s);
}

TEST_F(HubTest, AnyFewFaultsEndInTheRightBytes) {
  EXPECT_TRUE(rc::check([&] {
    const auto fault = rc::gen::element(Fault::drop_halfway, Fault::corrupt, Fault::overlong,
                                        Fault::ignore_range, Fault::unavailable);
    hub.state().faults = *rc::gen::container<std::vector<Fault>>(*rc::gen::inRange<size_t>(0, 5), fault);
    const fs::path file = fetch() / weights_name;
    RC_ASSERT(read_file(file) == weights);
    fs::remove(fs::canonical(file));
  }));
}

TEST_F(HubTest, KeepsNoFileWithTheWrongChecksumOrSize) {
  hub.state().faults.assign(5, Fault::corrupt);
  EXPECT_TRUE(refused({weights_name, "SHA-256"}));
  hub.state().faults.assign(5, Fault::overlong);
  EXPECT_TRUE(refused({weights_name, "40000 bytes"}));
  request.revision = hub.state().commit;
  variables["HF_HUB_OFFLINE"] = "1";
  EXPECT_TRUE(refused({"lacks model.safetensors"}));
}

TEST_F(HubTest, OfflineTakesOnlyAWholeSnapshot) {
  shard();
  variables["HF_HUB_OFFLINE"] = "1";
  EXPECT_TRUE(refused({MockHub::model, "unset HF_HUB_OFFLINE"}));
  EXPECT_THAT(hub.state().requests, IsEmpty());

  variables.erase("HF_HUB_OFFLINE");
  const fs::path folder = fetch();
  hub.state().requests.clear();
  variables["HF_HUB_OFFLINE"] = "1";
  EXPECT_EQ(fetch(), folder);
  fs::remove(fs::canonical(folder / "one.safetensors"));
  EXPECT_TRUE(refused({"lacks one.safetensors"}));
  EXPECT_THAT(hub.state().requests, IsEmpty());
}

TEST_F(HubTest, FallsBackOnTheCacheWhenTheHubIsUnreachable) {
  const test::ClosedPort closed;
  variables["HF_ENDPOINT"] = closed.endpoint();
  EXPECT_TRUE(refused({closed.endpoint(), "Check the network"}));

  variables["HF_ENDPOINT"] = hub.endpoint();
  const fs::path folder = fetch();
  variables["HF_ENDPOINT"] = closed.endpoint();
  EXPECT_EQ(fetch(), folder);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("cached copy")));
}

TEST_F(HubTest, AFailedUpdateLeavesTheEarlierSnapshot) {
  const fs::path folder = fetch();
  hub.state().commit = std::string(40, 'b');
  hub.state().files[weights_name] = make_weights(1);
  hub.state().faults.assign(5, Fault::unavailable);
  EXPECT_EQ(fetch(), folder);
  EXPECT_EQ(read_file(cached / "refs/main"), folder.filename());
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("out of date")));
}

TEST_F(HubTest, AWholeCacheNeedNotBeWritable) {
  const fs::path folder = fetch();
  // Permissions would not stop root, but a folder in a lock's place stops anyone.
  const std::vector<fs::path> locks(fs::directory_iterator(scratch / "cache/.locks/models--owner--tiny"), {});
  for (const fs::path& lock : locks) {
    fs::remove(lock);
    fs::create_directory(lock);
  }
  hub.state().commit = std::string(40, 'b');
  EXPECT_EQ(fetch(), folder);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("cannot keep")));
}

TEST_F(HubTest, TwoFetchesAtOnceDownloadEachFileOnce) {
  // The first to hold the weights' lock keeps it until the other is waiting.
  std::atomic<bool> waiting = false;
  request.on_warning = [&](const std::string& message) {
    if (message.find(weights_name) != std::string::npos) waiting = true;
  };
  request.on_progress = [&](const std::string& file, int64_t, int64_t) {
    for (int turn = 0; file == weights_name && !waiting && turn < 10'000; ++turn)
      std::this_thread::sleep_for(1ms);
  };
  std::future<fs::path> other = std::async(std::launch::async, [&] { return fetch(); });
  const fs::path folder = fetch();
  EXPECT_EQ(other.get(), folder);
  EXPECT_TRUE(waiting);
  EXPECT_THAT(hub.downloads(), ElementsAre("config.json", "tokenizer.json", "vocab.json", weights_name));
}

TEST_F(HubTest, OnlyTheHubSeesTheToken) {
  variables["HF_TOKEN"] = "secret";
  fetch();
  ASSERT_EQ(ranges().size(), 1);
  for (const MockHub::Request& seen : hub.state().requests) {
    EXPECT_EQ(seen.authorization, seen.to_storage ? "" : "Bearer secret") << seen.file;
  }
}

TEST_F(HubTest, ARedirectToAnotherHubCarriesNoToken) {
  MockHub other;
  other.state().files = hub.state().files = {{"config.json", "{}"}};
  hub.state().headers = {{"Location", other.endpoint() + "/owner/tiny/resolve/main/config.json"}};
  variables["HF_TOKEN"] = "secret";
  request.with_weights = false;
  fetch();
  EXPECT_THAT(other.downloads(), ElementsAre("config.json"));
  for (const MockHub::Request& seen : other.state().requests)
    EXPECT_EQ(seen.authorization, "") << seen.method;
  for (const MockHub::Request& seen : hub.state().requests) EXPECT_EQ(seen.authorization, "Bearer secret");
}

TEST_F(HubTest, UsesAProxyUnlessTheHostIsExempt) {
  const test::ClosedPort proxy;
  variables["http_proxy"] = proxy.endpoint();
  EXPECT_TRUE(refused({"Check the network"}));
  variables["no_proxy"] = "127.0.0.1";
  EXPECT_NO_THROW(fetch());
}

TEST_F(HubTest, RefusalsSayWhatToDo) {
  request.name_or_path = "owner/tinny";
  EXPECT_TRUE(refused({"owner/tinny", "401", "spelling", "set HF_TOKEN"}));
  request.name_or_path = MockHub::model;
  request.revision = "v9";
  EXPECT_TRUE(refused({"no revision 'v9'"}));
  hub.state().status = 403;
  variables["HF_TOKEN"] = "secret";
  EXPECT_TRUE(refused({"403", "accept its terms", "is valid"}));
  hub.state().status = 404;
  hub.state().headers["X-Error-Code"] = "EntryNotFound";
  EXPECT_TRUE(refused({"404", "config.json", "spelling"}));
  EXPECT_EQ(hub.state().requests.size(), 4);
  EXPECT_FALSE(fs::exists(cached));
}

TEST_F(HubTest, SaysWhichWeightsAModelLacks) {
  hub.state().files.erase(weights_name);
  EXPECT_TRUE(refused({"pickled", "from_pretrained('owner/tiny')"}));
  hub.state().files.erase("pytorch_model.bin");
  EXPECT_TRUE(refused({"neither model.safetensors"}));
  shard();
  hub.state().commit = std::string(40, 'b');
  hub.state().files.erase("one.safetensors");
  EXPECT_TRUE(refused({"lacks one.safetensors"}));
}

TEST_F(HubTest, TheServerCannotNameAPathOutsideTheCache) {
  for (const char* header : {"X-Repo-Commit", "X-Linked-ETag"}) {
    hub.state().headers = {{header, "../../../escaped"}};
    EXPECT_TRUE(refused({"valid commit, ETag or size"}));
  }
  hub.state().headers = {{"Location", "file://" + scratch.write("local", "{}").string()}};
  EXPECT_TRUE(refused({"protocol"}));
  hub.state().headers.clear();
  shard();
  hub.state().files[index_name] = R"({"weight_map": {"a": "../../../../escaped"}})";
  EXPECT_TRUE(refused({"inside the model's folder"}));
  EXPECT_FALSE(fs::exists(scratch / "escaped"));
}

TEST_F(HubTest, DownloadsNoFileThatIsTooLargeToRead) {
  hub.state().headers = {{"X-Linked-Size", std::to_string((256 << 20) + 1)}};
  EXPECT_TRUE(refused({"config.json of owner/tiny", "256 MiB"}));
  EXPECT_THAT(hub.downloads(), IsEmpty());
}

TEST_F(HubTest, GivesUpOnEndlessRedirects) {
  hub.state().headers = {{"Location", "/owner/tiny/resolve/main/config.json"}};
  EXPECT_TRUE(refused({"10 redirects"}));
}

TEST_F(HubTest, SaysWhenTheCacheCannotBeWritten) {
  variables["HF_HUB_CACHE"] = scratch.write("plain", "");
  EXPECT_TRUE(refused({"Not a directory", "HF_HUB_CACHE"}));
}

TEST_F(HubTest, UsesAWholeCopyOfAGatedModelWithoutAToken) {
  const fs::path folder = fetch();
  hub.state().status = 401;
  EXPECT_EQ(fetch(), folder);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("cached copy")));
}

TEST_F(HubTest, WaitsAsLongAsARateLimitAsks) {
  for (const auto& [name, value] :
       {std::pair{"Retry-After", "1"}, std::pair{"RateLimit", "\"api\";r=0;t=1"}}) {
    fs::remove_all(cached);
    hub.state().headers = {{name, value}};
    hub.state().rate_limited = 1;
    EXPECT_EQ(read_file(fetch() / weights_name), weights);
    EXPECT_THAT(std::exchange(warnings, {}), ElementsAre(HasSubstr("waiting 1 s")));
  }
  fs::remove_all(cached);
  hub.state().headers = {{"Retry-After", "86400"}};
  hub.state().rate_limited = 1;
  EXPECT_TRUE(refused({"limits how often", "Run again later"}));
}

TEST_F(HubTest, SendsNoTokenThatIsOnlyImplicitWhereThatIsDisabled) {
  variables["HF_TOKEN_PATH"] = scratch.write("token", "stored");
  variables["HF_TOKEN"] = "secret";
  variables["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1";
  fetch();
  for (const MockHub::Request& seen : hub.state().requests) EXPECT_EQ(seen.authorization, "");
}

TEST_F(HubTest, RetriesAndNamesAStorageHostThatRefuses) {
  hub.state().faults = {Fault::forbidden};
  EXPECT_EQ(read_file(fetch() / weights_name), weights);
  fs::remove_all(cached);
  hub.state().faults.assign(9, Fault::forbidden);
  EXPECT_TRUE(refused({"storage host http://127.0.0.1", "403"}));
}

TEST_F(HubTest, AFetchWithoutWeightsServesOfflineButDisplacesNoWholeCopy) {
  request.with_weights = false;
  const fs::path first = fetch();
  EXPECT_EQ(read_file(cached / "refs/main"), first.filename());
  request.with_weights = true;
  fetch();
  request.with_weights = false;
  hub.state().commit = std::string(40, 'c');
  EXPECT_NE(fetch(), first);
  EXPECT_EQ(read_file(cached / "refs/main"), first.filename());
}

TEST_F(HubTest, WaitsForADownloadOnAHostThatLocksDoNotReach) {
  const fs::path locks = scratch / "cache/.locks/models--owner--tiny";
  fs::create_directories(locks);
  std::unique_ptr<ClaimFile> theirs = ClaimFile::take(
      locks / (sha256_of(File(scratch.write("weights", weights), File::Mode::read)) + ".claim"));
  request.on_waiting = [&] { theirs.reset(); };
  EXPECT_EQ(read_file(fetch() / weights_name), weights);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("waiting for another process")));
}

}  // namespace
}  // namespace troupe
