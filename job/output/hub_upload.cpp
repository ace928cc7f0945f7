#include "job/output/hub_upload.hpp"

#include <fmt/format.h>
#include <spdlog/logger.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <regex>

#include "core/error.hpp"
#include "io/hub/http_client.hpp"
#include "io/hub/hub_settings.hpp"
#include "job/output/job_files.hpp"
#include "job/side_process.hpp"
#include "model/weights/model_folder.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

std::string repository_for(const Settings& settings) {
  if (!settings.hub_model_id.empty()) return settings.hub_model_id;
  const fs::path folder = fs::absolute(settings.output_dir).lexically_normal();
  return (folder.has_filename() ? folder : folder.parent_path()).filename();
}

// By the hub's rules, which also keep hf from taking the name for an option.
bool can_name_repository(const std::string& name) {
  static const std::regex form(R"((\w([\w.-]{0,94}\w)?/)?\w([\w.-]{0,94}\w)?)");
  return std::regex_match(name, form) && name.find("--") == std::string::npos &&
         name.find("..") == std::string::npos && !name.ends_with(".git");
}

std::string shell_word(const std::string& word) {
  constexpr std::string_view plain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=:,./@";
  if (!word.empty() && word.find_first_not_of(plain) == std::string::npos) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return quoted + "'";
}

constexpr std::string_view hf_wildcards = "*?[";

std::string pattern_for_only(const std::string& name) {
  std::string pattern;
  for (const char letter : name) {
    const bool is_wildcard = hf_wildcards.find(letter) != std::string_view::npos;
    pattern += is_wildcard ? fmt::format("[{}]", letter) : std::string(1, letter);
  }
  return pattern;
}

// Publishing removed any earlier model's files, so those that is_model_file() knows are all this model's.
std::vector<std::string> patterns_to_upload(const fs::path& folder, spdlog::logger& log) {
  std::vector<std::string> patterns;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    const bool describes_run = name == "README.md" || name == job_file_name;
    if (describes_run && is_users_own(entry.path())) {
      log.warn("{} is your own file, so it is left out of the upload", entry.path().string());
    } else if (describes_run || is_model_file(name)) {
      patterns.push_back(pattern_for_only(name) + (entry.is_directory() ? "/*" : ""));
    }
  }
  // Without a pattern, hf would take the whole folder.
  if (patterns.empty()) throw RunError("{} no longer holds it", folder.string());
  std::ranges::sort(patterns);
  return patterns;
}

class HubUpload {
 public:
  HubUpload(const Settings& settings, const JobRequest& request, spdlog::logger& log)
      : settings_(settings),
        request_(request),
        log_(log),
        repository_(repository_for(settings)),
        folder_(fs::absolute(settings.output_dir)),
        runs_in_folder_(folder_.string().find_first_of(hf_wildcards) != std::string::npos),
        patterns_(patterns_to_upload(folder_, log)) {}

  // Throws the reason why the model was not uploaded.
  void run() {
    const HubSettings hub(request_.environment);
    if (hub.offline_variable) throw RunError("{} is set", *hub.offline_variable);
    const std::optional<fs::path> program = find_program("hf", request_.environment);
    if (!program) throw RunError("there is no hf command on PATH; `pip install huggingface_hub` brings it");
    if (settings_.hub_private_repo == true && is_known_to_be_public(hub))
      throw RunError("hub_private_repo is true, but {} is already public; make it private on the hub first",
                     repository_);
    log_.info(
        "Uploading the model to {}{}", repository_,
        settings_.hub_private_repo ? "" : "; a new repository is private unless hub_private_repo is false");
    if (run_hf(*program)) return;
    is_old_hf_ = true;
    run_hf(*program);
  }

  std::string command_line() const {
    std::vector<std::string> words = command("hf");
    std::ranges::transform(words, words.begin(), shell_word);
    const std::string line = fmt::format("{}", fmt::join(words, " "));
    return runs_in_folder_ ? fmt::format("(cd {} && {})", shell_word(folder_), line) : line;
  }

 private:
  // huggingface_hub 1.0 and later need --include before each pattern. Earlier versions take a list, and of
  // repeated flags would silently keep the last; --no-create-pr, which changes nothing, makes them refuse.
  std::vector<std::string> command(const std::string& program) const {
    std::vector<std::string> words{program, "upload", repository_, runs_in_folder_ ? "." : folder_.string(),
                                   "."};
    if (settings_.hub_private_repo != false) words.emplace_back("--private");
    if (!settings_.hub_revision.empty()) words.push_back("--revision=" + settings_.hub_revision);
    words.emplace_back(is_old_hf_ ? "--include" : "--no-create-pr");
    for (const std::string& pattern : patterns_)
      words.push_back(is_old_hf_ ? pattern : "--include=" + pattern);
    return words;
  }

  // Returns false if hf turns out to be older than 1.0.
  bool run_hf(const fs::path& program) const {
    if (request_.stop.stop_requested()) throw JobStopped();
    Environment environment = request_.environment;
    environment.set("HF_HUB_DISABLE_PROGRESS_BARS", "1");
    environment.set("HF_HUB_DISABLE_UPDATE_CHECK", "1");
    SideProcess hf(command(program), environment, {}, runs_in_folder_ ? folder_ : fs::path());
    const std::optional<SideProcess::End> end = hf.wait(request_.stop);
    if (!end) throw JobStopped();
    const std::string words = hf.last_words();
    if (!is_old_hf_ && words.find("unrecognized arguments") != std::string::npos) return false;
    if (!end->cleanly) throw RunError("hf {}{}{}", end->how, words.empty() ? "" : ": ", words);
    log_.info("Uploaded the model to {}", repository_);
    return true;
  }

  // hf ignores --private for a repository that exists. If the hub cannot be asked, hf will say why.
  bool is_known_to_be_public(const HubSettings& hub) const {
    try {
      std::string name = repository_;
      if (name.find('/') == std::string::npos)
        name = escape_for_url(ask(hub, "/api/whoami-v2").value("name", "")) + "/" + name;
      return !ask(hub, "/api/models/" + name + "?expand=private").value("private", true);
    } catch (const std::exception&) {
      return false;
    }
  }

  // The hub redirects a repository's old name, and one in other letter case.
  Json ask(const HubSettings& hub, const std::string& path) const {
    std::string body;
    HttpRequest question{.url = hub.endpoint + path,
                         .bearer_token = hub.token,
                         .longest_silence = hub.lookup_timeout,
                         .on_body =
                             [&](const HttpResponse& /*response*/, std::string_view piece) {
                               if (body.append(piece).size() > 1 << 20) throw RunError("a long answer");
                             },
                         .stop = request_.stop};
    HttpClient client(request_.environment);
    question.url = client.send(question).redirect;
    if (origin_of(question.url) == hub.origin) client.send(question);
    return json_excess(body, {}) ? Json::object() : Json::parse(body);
  }

  const Settings& settings_;
  const JobRequest& request_;
  spdlog::logger& log_;
  const std::string repository_;
  const fs::path folder_;
  const bool runs_in_folder_;  // hf would take the folder's path for a pattern.
  const std::vector<std::string> patterns_;
  bool is_old_hf_ = false;
};

}  // namespace

void check_upload(const Settings& settings, const JobRequest& request) {
  if (!settings.push_to_hub || request.task != JobTask::train) return;
  const std::string name = repository_for(settings);
  if (can_name_repository(name)) return;
  throw InputError(
      "push_to_hub cannot upload to '{}', which is {}; give hub_model_id as OWNER/NAME, in letters, digits "
      "and "
      "'_', with single '-' or '.' between them",
      name, settings.hub_model_id.empty() ? "the name of output_dir" : "hub_model_id");
}

void upload_model(const Settings& settings, const JobRequest& request, JobObserver& observer) {
  if (request.task != JobTask::train) return;
  std::optional<HubUpload> upload;
  try {
    upload.emplace(settings, request, observer.log()).run();
  } catch (const std::exception& error) {
    observer.log().warn("the model is saved, but was not uploaded: {}{}", error.what(),
                        upload ? ". To upload it, run:\n  " + upload->command_line() : "");
  }
}

}  // namespace troupe
