// report_to mlflow, over the REST API, with the variables and metric names of transformers' MLflowCallback.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <regex>

#include "config/number.hpp"
#include "core/error.hpp"
#include "core/text_encoding.hpp"
#include "io/hub/http_client.hpp"
#include "job/side_process.hpp"
#include "job/trackers/tracker.hpp"

namespace troupe {
namespace {

constexpr const char* run_id_tag = "troupe.run";
constexpr const char* mark_tag = "troupe.recipe";

// The limits of MLflow 2.0's server.
constexpr size_t most_metrics_per_call = 1000;
constexpr size_t most_params_per_call = 100;
constexpr size_t longest_param = 500;

constexpr size_t largest_answer = 16 << 20;

using KeyedTexts = std::map<std::string, std::string>;

std::string tracking_uri(const Environment& environment) {
  std::string uri = environment.get("MLFLOW_TRACKING_URI").value_or("");
  if (uri.find("://") == std::string::npos || !origin_of(uri)) {
    throw InputError(
        "MLFLOW_TRACKING_URI is {}; set it to the address of an `mlflow server`, such as "
        "http://localhost:5000",
        uri.empty() ? "not set" : "no http or https URL");
  }
  while (uri.ends_with('/')) uri.pop_back();
  return uri;
}

// As in MLflow's own client, a user and password take precedence over a token.
HttpRequest with_credentials(const Environment& environment) {
  HttpRequest request{.longest_silence = std::chrono::seconds(60)};
  const std::optional<std::string> password = environment.get("MLFLOW_TRACKING_PASSWORD");
  if (const std::optional<std::string> user = environment.get("MLFLOW_TRACKING_USERNAME"); user && password) {
    request.user = *user;
    request.password = *password;
    return request;
  }
  request.bearer_token = environment.get("MLFLOW_TRACKING_TOKEN");
  if (std::ranges::any_of(request.bearer_token.value_or(""),
                          [](char letter) { return letter <= ' ' || letter > '~'; }))
    throw InputError("MLFLOW_TRACKING_TOKEN must hold a token alone, as one word");
  return request;
}

Environment with_certificate(Environment environment) {
  if (const std::optional<std::string> path = environment.get("MLFLOW_TRACKING_SERVER_CERT_PATH"))
    environment.set("REQUESTS_CA_BUNDLE", *path);
  return environment;
}

std::string param_text(const Json& value) {
  std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  if (text.size() <= longest_param) return text;
  return text.substr(0, start_of_character(text, longest_param - 3)) + "...";
}

KeyedTexts users_tags(const Environment& environment) {
  const std::string text = environment.get("MLFLOW_TAGS").value_or("{}");
  const Json given = parse_json_or_null(text);
  if (!given.is_object())
    throw InputError(R"(MLFLOW_TAGS must be a JSON object, such as {{"team": "search"}})");
  KeyedTexts tags;
  for (const auto& [key, value] : given.items())
    tags[key] = value.is_string() ? value.get<std::string>() : value.dump();
  return tags;
}

Json key_and_value(const std::string& key, const std::string& value) {
  return {{"key", key}, {"value", value}};
}

// The answers leave out a list that is empty.
Json run_data(const Json& run, const char* list) {
  return run.value("data", Json::object()).value(list, Json::array());
}

KeyedTexts run_texts(const Json& run, const char* list) {
  KeyedTexts texts;
  for (const Json& item : run_data(run, list))
    texts[item.at("key").get<std::string>()] = item.value("value", "");
  return texts;
}

// Protobuf's JSON may give a 64-bit number as a string.
Json metric_field(const Json& metric, const char* field) {
  const Json value = metric.value(field, Json(0));
  return value.is_string() ? Json(parse_number(value.get<std::string>()).value_or(0)) : value;
}

// Of each metric, a run's data has the value with the highest step.
HeldRun held_in_mlflow(const Json& run) {
  HeldRun held{.mark = run_texts(run, "tags")[mark_tag]};
  for (const Json& metric : run_data(run, "metrics")) {
    if (metric.at("key") == "loss") held.last_loss = metric_field(metric, "value").get<double>();
    if (metric.at("key") == "loss" || metric.at("key") == "eval_loss")
      held.last_step = std::max(held.last_step, metric_field(metric, "step").get<int64_t>());
  }
  return held;
}

class MlflowTracker final : public Tracker {
 public:
  MlflowTracker(TrackedRun run, const Environment& environment)
      : run_(std::move(run)),
        uri_(tracking_uri(environment)),
        shown_uri_(std::regex_replace(uri_, std::regex("://[^/]*@"), "://")),
        credentials_(with_credentials(environment)),
        tags_(users_tags(environment)),
        experiment_name_(environment.get("MLFLOW_EXPERIMENT_NAME").value_or("")),
        experiment_(environment.get("MLFLOW_EXPERIMENT_ID").value_or("0")),
        named_run_(environment.get("MLFLOW_RUN_ID").value_or("")),
        client_(with_certificate(environment)) {}

  // A call that failed may still have arrived, so each opening asks what the run holds.
  Opened open(const StartingLog& start, const std::stop_token& stop) override {
    stop_ = stop;
    Json run = id_.empty() ? find_run() : get_run(id_);
    const bool is_successor = id_.empty() && settle_on(run, start);
    post("runs/update", {{"run_id", id_}, {"status", "RUNNING"}});
    send_settings(run);
    last_steps_.clear();
    for (const Json& metric : run_data(run, "metrics"))
      last_steps_[metric.at("key").get<std::string>()] = metric_field(metric, "step").get<int64_t>();
    return {as_one_line(fmt::format("{}/#/experiments/{}/runs/{}", shown_uri_, experiment_, id_)),
            is_successor};
  }

  void send(const std::vector<TimedEntry>& entries) override {
    std::vector<Json> metrics;
    for (const TimedEntry& timed : entries) {
      const Json entry = Json::parse(timed.json);
      const auto step = entry.at("step").get<int64_t>();
      for (const auto& [key, value] : entry.items()) {
        if (!value.is_number() || key == "step" || (last_steps_.contains(key) && last_steps_[key] >= step))
          continue;
        last_steps_[key] = step;
        metrics.push_back({{"key", key}, {"value", value}, {"timestamp", timed.timestamp}, {"step", step}});
      }
    }
    log_batches("metrics", metrics, most_metrics_per_call);
  }

  void finish(JobEnd end) override {
    end_run(id_, end == JobEnd::succeeded ? "FINISHED" : end == JobEnd::stopped ? "KILLED" : "FAILED");
  }

 private:
  // Null if the job has no run yet.
  Json find_run() {
    Json named = named_run_.empty() ? Json() : get_run(named_run_);
    if (!named.is_null()) {
      experiment_ = named.at("info").at("experiment_id").get<std::string>();
    } else if (!experiment_name_.empty()) {
      find_experiment();
    }
    const Json found = post("runs/search", {{"experiment_ids", Json::array({experiment_})},
                                            {"filter", fmt::format("tags.`{}` = '{}'", run_id_tag, run_.id)},
                                            {"order_by", Json::array({"attributes.start_time DESC"})},
                                            {"max_results", 1}})
                           .value("runs", Json::array());
    return found.empty() ? named : found.front();
  }

  // If another job creates it first, the next try finds it.
  void find_experiment() {
    const Json found = call("experiments/get-by-name?experiment_name=" + escape_for_url(experiment_name_),
                            std::nullopt, /*may_be_absent=*/true);
    const Json experiment =
        found.is_null() ? post("experiments/create", {{"name", experiment_name_}}) : found.at("experiment");
    experiment_ = experiment.at("experiment_id").get<std::string>();
  }

  // Puts a new run in the place of one that is null or cannot be continued. Returns true for the latter.
  bool settle_on(Json& run, const StartingLog& start) {
    const std::optional<std::string> mark =
        start.mark_for(run.is_null() ? HeldRun() : held_in_mlflow(run), run_.recipe);
    if (!mark && run.at("info").value("status", "") == "RUNNING" &&
        run_texts(run, "tags")[run_id_tag] == run_.id)
      end_run(run.at("info").at("run_id").get<std::string>(), "KILLED");
    if (run.is_null() || !mark) {
      Json request{{"experiment_id", experiment_},
                   {"start_time", timestamp_now()},
                   {"tags", Json::array({key_and_value(run_id_tag, run_.id)})}};
      if (!run_.settings.run_name.empty()) request["run_name"] = run_.settings.run_name;
      run = post("runs/create", request).at("run");
    }
    tags_[run_id_tag] = run_.id;
    tags_[mark_tag] = mark ? *mark : *start.mark_for({}, run_.recipe);
    id_ = run.at("info").at("run_id").get<std::string>();
    return !mark;
  }

  // A param cannot change, so a resumed job's other value goes into a tag.
  void send_settings(const Json& run) {
    const KeyedTexts held_params = run_texts(run, "params");
    const KeyedTexts held_tags = run_texts(run, "tags");
    const Json settings = run_.params();
    std::vector<Json> params;
    std::vector<Json> tags;
    for (const auto& [name, value] : settings.items()) {
      const std::string text = param_text(value);
      const std::string tag = "troupe.resumed_with." + name;
      if (!held_params.contains(name)) {
        params.push_back(key_and_value(name, text));
      } else if (held_params.at(name) != text || held_tags.contains(tag)) {
        tags.push_back(key_and_value(tag, text));
      }
    }
    for (const auto& [key, text] : tags_) tags.push_back(key_and_value(key, text));
    log_batches("tags", tags, most_params_per_call);
    log_batches("params", params, most_params_per_call);
  }

  Json get_run(const std::string& id) {
    return call("runs/get?run_id=" + escape_for_url(id), std::nullopt).at("run");
  }

  void end_run(const std::string& id, const char* status) {
    post("runs/update", {{"run_id", id}, {"status", status}, {"end_time", timestamp_now()}});
  }

  void log_batches(const char* list, const std::vector<Json>& items, size_t most) {
    for (size_t first = 0; first < items.size(); first += most) {
      Json batch = Json::array();
      for (size_t index = first; index < std::min(first + most, items.size()); ++index)
        batch.push_back(items[index]);
      post("runs/log-batch", {{"run_id", id_}, {list, std::move(batch)}});
    }
  }

  Json post(const std::string& path, const Json& body) {
    return call(path, body.dump(-1, ' ', false, Json::error_handler_t::replace));
  }

  Json call(const std::string& path, std::optional<std::string> body, bool may_be_absent = false) {
    std::string text;
    HttpRequest request = credentials_;
    request.url = fmt::format("{}/api/2.0/mlflow/{}", uri_, path);
    request.json_body = std::move(body);
    request.stop = stop_;
    request.on_body = [&](const HttpResponse& /*response*/, std::string_view piece) {
      if (text.append(piece).size() > largest_answer) throw NetworkError("its answer is too long");
    };
    HttpResponse response;
    try {
      response = client_.send(request);
    } catch (const NetworkError& error) {
      throw RunError("{}: {}", shown_uri_, error.what());
    }
    if (!response.succeeded()) text = response.error_body;
    Json answer = parse_json_or_null(text);
    if (response.succeeded() && answer.is_object()) return answer;
    if (may_be_absent && answer.is_object() && answer.value("error_code", "") == "RESOURCE_DOES_NOT_EXIST")
      return {};
    throw RunError("{} answered {} with status {}: {}", shown_uri_, path.substr(0, path.find('?')),
                   response.status, reason_for(response.status, answer));
  }

  static std::string reason_for(long status, const Json& answer) {
    if (answer.is_object() && answer.contains("message") && status != 401)
      return as_one_line(answer.value("message", "").substr(0, 400));
    if (status == 401 || status == 403)
      return "check MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD";
    return status >= 429 ? "it is busy or down" : "that is not MLflow's answer; check MLFLOW_TRACKING_URI";
  }

  const TrackedRun run_;
  const std::string uri_;
  const std::string shown_uri_;  // Without a password.
  const HttpRequest credentials_;
  KeyedTexts tags_;
  const std::string experiment_name_;
  std::string experiment_;
  const std::string named_run_;
  HttpClient client_;
  std::stop_token stop_;
  std::string id_;                             // MLflow's, of the run.
  std::map<std::string, int64_t> last_steps_;  // By metric.
};

}  // namespace

std::unique_ptr<Tracker> make_mlflow_tracker(const TrackedRun& run, const Environment& environment) {
  return std::make_unique<MlflowTracker>(run, environment);
}

}  // namespace troupe
