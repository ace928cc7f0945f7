#include <gmock/gmock.h>

#include "io/data/files/dataset_layout.hpp"
#include "io/hub/hub.hpp"
#include "tests/io/hub/mock_hub.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

class HubDataset : public testing::Test {
 protected:
  using Texts = std::vector<std::string>;

  HubDataset() {
    hub.state().is_dataset = true;
    hub.state().files = {{"README.md", "About"},
                         {"data/test-00000-of-00001.parquet", "held out"},
                         {"data/train-00000-of-00002.parquet", "first"},
                         {"data/train-00001-of-00002.parquet", "second"},
                         {"logo.png", "picture"}};
  }

  // The contents of a split's files.
  Texts fetch(const std::string& split = "train") const {
    Texts texts;
    const ChooseFiles choose = [&](const FileListing& files, const ReadListedFile& read) {
      return files_of_split(request.name_or_path, files, read, {.name = split}).taken;
    };
    for (const std::filesystem::path& file : fetch_dataset(request, Environment(variables), choose))
      texts.push_back(read_file(file));
    return texts;
  }

  // The files that were downloaded, without the listings.
  Texts downloads() const {
    Texts files = hub.downloads();
    std::erase(files, "");
    return files;
  }

  Scratch scratch;
  MockHub hub;
  const Texts training{"first", "second"};
  const std::filesystem::path cached = scratch / "cache/datasets--owner--tiny";
  Texts warnings;
  std::map<std::string, std::string> variables{{"HF_HUB_CACHE", scratch / "cache"},
                                               {"HF_ENDPOINT", hub.endpoint()}};
  HubRequest request{.name_or_path = MockHub::model,
                     .on_warning = [this](const std::string& message) { warnings.push_back(message); },
                     .retry_pause = {}};
};

TEST_F(HubDataset, DownloadsOnlyItsSplitOnceAndSendsTheTokenOnlyToTheHub) {
  variables["HF_TOKEN"] = "secret";
  EXPECT_EQ(fetch(), training);
  EXPECT_EQ(fetch(), training);
  EXPECT_EQ(downloads(),
            (Texts{"README.md", "data/train-00000-of-00002.parquet", "data/train-00001-of-00002.parquet"}));
  EXPECT_EQ(read_file(cached / "refs/main"), hub.state().commit);
  EXPECT_TRUE(is_symlink(cached / "snapshots" / hub.state().commit / "data/train-00000-of-00002.parquet"));
  for (const MockHub::Request& seen : hub.state().requests)
    EXPECT_EQ(seen.authorization, seen.to_storage ? "" : "Bearer secret") << seen.file;
}

TEST_F(HubDataset, FollowsItsRevision) {
  fetch();
  hub.state().commit = std::string(40, 'b');
  hub.state().files["data/train-00001-of-00002.parquet"] = "newer";
  EXPECT_EQ(fetch().at(1), "newer");
  request.revision = std::string(40, 'a');
  EXPECT_EQ(fetch(), training);
  request.revision = "refs/pr/1";
  EXPECT_TRUE(refuses([&] { fetch(); }, {"no revision 'refs/pr/1'"}));
  hub.state().revision = request.revision;
  EXPECT_EQ(fetch().at(1), "newer");
}

TEST_F(HubDataset, UsesTheCacheOfflineOrWhenTheHubFails) {
  fetch();
  hub.state().status = 503;
  EXPECT_EQ(fetch(), training);
  EXPECT_TRUE(mentions(warnings.at(0), {"503", "cached copy"}));
  EXPECT_TRUE(refuses([&] { fetch("test"); }, {"cannot download owner/tiny"}));

  variables["HF_HUB_OFFLINE"] = "1";
  hub.state().requests.clear();
  EXPECT_EQ(fetch(), training);
  EXPECT_TRUE(refuses([&] { fetch("test"); }, {"test-00000-of-00001.parquet", "HF_HUB_OFFLINE"}));
  // As another client leaves the cache.
  remove_all(cached / ".listings");
  EXPECT_EQ(fetch(), training);
  remove(cached / "snapshots" / hub.state().commit / "data/train-00000-of-00002.parquet");
  EXPECT_TRUE(refuses([&] { fetch(); }, {"1 of the 2 shards"}));
  EXPECT_TRUE(hub.state().requests.empty());
}

TEST_F(HubDataset, RefusesWhatIsMissingBeforeAnyDataIsDownloaded) {
  EXPECT_TRUE(refuses([&] { fetch("train_sft"); }, {"no split 'train_sft'", "'test', 'train'"}));
  EXPECT_EQ(downloads(), Texts{"README.md"});
  hub.state().commit = std::string(40, 'b');
  hub.state().files["../train.parquet"] = "outside";
  EXPECT_TRUE(refuses([&] { fetch(); }, {"not a hub's"}));
  request.name_or_path = "owner/other";
  EXPECT_TRUE(refuses([&] { fetch(); }, {"owner/other", "nor a dataset", "HF_TOKEN"}));
}

}  // namespace
}  // namespace troupe::test
