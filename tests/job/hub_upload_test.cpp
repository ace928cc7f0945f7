// push_to_hub, with a stand-in for hf that writes its arguments down.
#include <csignal>
#include <sstream>

#include "tests/api/cli/saving_fixture.hpp"
#include "tests/job/loopback_server.hpp"

namespace troupe::test {
namespace {

class PushToHub : public SavingJobs {
 protected:
  void install_hf(const std::string& ending = "") const {
    const std::filesystem::path program = scratch_.write(
        "bin/hf", fmt::format("#!/bin/sh\nprintf '%s\\n' \"$PWD\" \"$@\" > '{}'\necho noise\n{}\n",
                              record_.string(), ending));
    std::filesystem::permissions(program, std::filesystem::perms::owner_all);
  }

  // Its working folder, and then its arguments.
  Words recorded() const {
    Words words;
    std::istringstream lines(read_file(record_));
    for (std::string line; std::getline(lines, line);) words.push_back(line);
    return words;
  }

  Words push(const std::string& name, const Flags& more = {}) const {
    return command("train", job(name, Flags{{"push_to_hub", "true"}, {"max_steps", "2"}} | more));
  }

  const std::filesystem::path record_ = scratch_ / "arguments";
  const LoopbackServer hub_{[](const httplib::Request& request, httplib::Response& response) {
    if (request.path == "/api/whoami-v2")
      return response.set_content(R"({"name": "ann"})", "application/json");
    if (request.path == "/api/models/ann/Open") return response.set_redirect("/api/models/ann/open", 307);
    if (request.path == "/api/models/ann/open")
      return response.set_content(R"({"private": false})", "application/json");
    response.status = 404;
  }};
  const Flags online_{
      {"PATH", scratch_ / "bin"}, {"HF_HUB_OFFLINE", "0"}, {"HF_ENDPOINT", hub_.url()}, {"no_proxy", "*"}};
};

TEST_F(PushToHub, UploadsOnlyTheModelItsCardAndItsJobFile) {
  install_hf();
  scratch_.write("out/notes.txt", "mine");
  const Flags flags{{"hub_model_id", "ann/tuned"}, {"hub_revision", "-v 2"}, {"report_to", "tensorboard"}};
  const Ended ended = run_program(push("out", flags), online_);
  ASSERT_TRUE(ends_with(0, ended, {"Uploaded the model to ann/tuned"}));
  EXPECT_FALSE(mentions(ended.output + ended.messages, {"noise"}));
  Words expected{recorded().at(0), "upload",          "ann/tuned",     scratch_ / "out", ".",
                 "--private",      "--revision=-v 2", "--no-create-pr"};
  Names files = names_in(scratch_ / "out");
  for (const char* kept : {"notes.txt", "checkpoint-2", "runs", "trainer_state.json"})
    EXPECT_EQ(files.erase(kept), 1) << kept;
  files.erase(".cache");
  for (const char* sent : {"README.md", "job.yaml", "config.json", "model.safetensors"})
    EXPECT_TRUE(files.contains(sent)) << sent;
  for (const std::string& name : files) expected.push_back("--include=" + name);
  EXPECT_EQ(recorded(), expected);
}

TEST_F(PushToHub, LeavesOutAJobFileOfTheUsersOwnAndSuitsAnOlderHf) {
  install_hf(R"(case "$*" in *--no-create-pr*) echo 'hf: error: unrecognized arguments' >&2; exit 2;; esac)");
  scratch_.write("tuned/job.yaml", "hub_token: secret");
  ASSERT_TRUE(ends_with(0, run_program(push("tuned/", {{"hub_private_repo", "false"}}), online_),
                        {"job.yaml is your own file", "Uploaded"}));
  const Words words = recorded();
  EXPECT_EQ(words.at(2), "tuned");
  EXPECT_EQ(Words(words.begin() + 4, words.begin() + 8),
            (Words{".", "--include", "README.md", "config.json"}));
  EXPECT_EQ(std::ranges::count(words, "job.yaml"), 0);
}

TEST_F(PushToHub, AFailedUploadPrintsACommandThatRepeatsIt) {
  install_hf("echo 'Error: Not logged in' >&2; exit 1");
  const std::string folder = "it's $HOME [1]";
  const Ended ended = run_program(push(folder, {{"hub_model_id", "ann/tuned"}}), online_);
  ASSERT_TRUE(
      ends_with(0, ended, {"the model is saved", "hf exited with status 1", "Not logged in", "(cd "}));
  const Words words = recorded();
  EXPECT_TRUE(std::filesystem::equivalent(words.at(0), scratch_ / folder));
  EXPECT_EQ(words.at(3), ".");
  std::filesystem::remove(record_);
  const std::string rest = ended.messages.substr(ended.messages.find("(cd "));
  run_in_shell("PATH=$1; " + rest.substr(0, rest.find('\n')), scratch_ / "bin");
  EXPECT_EQ(recorded(), words);
}

TEST_F(PushToHub, WithoutHfOrOfflineOrForAPublicRepositoryOnlyPrintsTheCommand) {
  EXPECT_TRUE(
      ends_with(0, run_program(push("first"), online_), {"pip install huggingface_hub", "hf upload first "}));
  install_hf();
  EXPECT_TRUE(ends_with(0, run_program(push("second"), online_ | Flags{{"HF_HUB_OFFLINE", "1"}}),
                        {"HF_HUB_OFFLINE is set", "hf upload second "}));
  EXPECT_TRUE(ends_with(0, run_program(push("Open", {{"hub_private_repo", "true"}}), online_),
                        {"Open is already public", "hf upload Open "}));
  EXPECT_FALSE(is_present(record_));
  EXPECT_TRUE(ends_with(0, run_program(push("new", {{"hub_private_repo", "true"}}), online_), {"Uploaded"}));
}

TEST_F(PushToHub, ASignalEndsTheUploadAndTheJobSucceeds) {
  install_hf(
      fmt::format("/bin/sleep 600 & echo $! > '{}'; kill -TERM $PPID; wait", (scratch_ / "id").string()));
  EXPECT_TRUE(ends_with(0, run_program(push("out"), online_), {"was stopped", "hf upload out "}));
  EXPECT_TRUE(ends(std::stoi(read_file(scratch_ / "id"))));
  EXPECT_TRUE(is_file(scratch_ / "out/model.safetensors"));
}

TEST_F(PushToHub, ANameThatNoRepositoryCanHaveIsRefused) {
  for (const char* name : {"-x", "ann/a b", "a/b/c", "ann/a..b"}) {
    Words words = push("out");
    words.push_back(fmt::format("--hub_model_id={}", name));
    EXPECT_TRUE(ends_with(2, run_program(words, online_), {name, "hub_model_id"}));
  }
  EXPECT_TRUE(
      ends_with(2, run_program(push("my model"), online_), {"the name of output_dir", "hub_model_id"}));
}

}  // namespace
}  // namespace troupe::test
