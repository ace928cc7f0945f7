#include <nlohmann/json.hpp>
#include <troupe/steps.hpp>

#include "comm/control/step_pipeline.hpp"
#include "core/file.hpp"

namespace troupe {
inline namespace v1 {
namespace remote {

// A session, a model or a sampler.
struct Handle {
  struct Link {
    Link(const std::string& endpoint, const std::optional<ClientKeys>& keys,
         std::chrono::milliseconds timeout)
        : pipeline(endpoint, keys, timeout) {}

    StepPipeline pipeline;
    std::atomic<int64_t> next_number = 0;  // Of the session's models and samplers.
  };

  std::shared_ptr<Link> link;
  std::string id;
  std::shared_ptr<StepPipeline::Lane> lane;
  std::atomic<int64_t> next_sample = 0;
};

namespace {

namespace fs = std::filesystem;

constexpr int download_tries = 3;

// A service frees a silent session by itself, so closing does not wait long for one that is down.
constexpr std::chrono::seconds finish_wait{5};

std::shared_ptr<Handle::Link> link_to(const Service& service) try {
  if (service.state_dir.empty() == service.endpoint.empty())
    throw InputError("name one service, with either state_dir or endpoint");
  if (service.timeout.count() <= 0 || service.timeout > std::chrono::hours(24))
    throw InputError("timeout is {} ms; it takes more than 0, up to a day", service.timeout.count());
  const std::string endpoint =
      service.endpoint.empty() ? service_endpoint_in(service.state_dir) : service.endpoint;
  std::optional<ClientKeys> keys;
  if (endpoint.starts_with("tcp://")) {
    if (service.server_key.empty() || service.client_key.empty())
      throw InputError("{} needs server_key and client_key; `troupe keys NAME` makes a pair", endpoint);
    keys = {read_certificate(service.server_key).public_key, read_secret_certificate(service.client_key)};
  } else if (!service.server_key.empty() || !service.client_key.empty()) {
    throw InputError("server_key and client_key are for a tcp:// endpoint, not for {}", endpoint);
  }
  return std::make_shared<Handle::Link>(endpoint, keys, service.timeout);
} catch (const InputError& error) {
  throw Error("bad_request", error.what());
}

std::shared_ptr<Handle> handle_of(std::shared_ptr<Handle::Link> link, const Json& id, bool is_model) {
  auto handle = std::make_shared<Handle>();
  handle->link = std::move(link);
  handle->id = id.get<std::string>();
  handle->lane = StepPipeline::new_lane(is_model);
  return handle;
}

template <class Result>
std::future<Result> send(const Handle& to, const char* op, const Json& fields,
                         std::function<Result(Json&)> read) {
  const auto promise = std::make_shared<std::promise<Result>>();
  std::future<Result> future = promise->get_future();
  to.link->pipeline.send(to.lane ? to.lane : StepPipeline::new_lane(false), op, fields,
                         [promise, read = std::move(read)](Json outcome) {
                           try {
                             if (const auto error = outcome.find("error"); error != outcome.end())
                               throw Error(error->at("code"), error->at("message"));
                             promise->set_value(read(outcome));
                           } catch (...) {
                             promise->set_exception(std::current_exception());
                           }
                         });
  return future;
}

std::future<Json> send_plain(const Handle& session, const char* op, const Json& fields) {
  return send<Json>(session, op, fields, [](Json& reply) { return std::move(reply); });
}

Json ask(const Handle& session, const char* op, const Json& fields = Json::object()) {
  return send_plain(session, op, fields).get();
}

Json nil_or(std::optional<int64_t> number) { return number ? Json(*number) : Json(); }

Json nil_or(const std::string& text) { return text.empty() ? Json() : Json(text); }

Scores scores_in(Json& result) {
  Scores scores{result.at("loss").get<double>()};
  for (const Json& row : result.at("logprobs")) scores.logprobs.push_back(floats_in(row).value());
  return scores;
}

Samples samples_in(Json& result) {
  Samples samples{.prompt_logprobs = floats_in(result.at("prompt_logprobs")).value()};
  for (const Json& sequence : result.at("sequences")) {
    const std::vector<int64_t> ids = integers_in(sequence.at("tokens")).value();
    samples.sequences.push_back({{ids.begin(), ids.end()},
                                 floats_in(sequence.at("logprobs")).value(),
                                 sequence.at("cut").get<bool>()});
  }
  return samples;
}

std::future<Scores> send_pass(const Handle& model, const char* op, const std::vector<Datum>& data,
                              const Loss& loss) {
  Json fields{{"model", model.id}, {"loss", loss.name}, {"config", Json::object()}, {"data", Json::array()}};
  for (const auto& [name, value] : loss.config) fields["config"][name] = value;
  for (const Datum& datum : data) {
    Json& row = fields["data"].emplace_back();
    row["tokens"] = binary_of(datum.tokens);
    row["targets"] = binary_of(datum.targets);
    if (!datum.weights.empty()) {
      row["weights"] = binary_of(datum.weights);
    } else if (loss.name == "cross_entropy") {
      row["weights"] = binary_of(std::vector<float>(datum.targets.size(), 1));
    }
    if (!datum.advantages.empty()) row["advantages"] = binary_of(datum.advantages);
    if (!datum.logprobs.empty()) row["logprobs"] = binary_of(datum.logprobs);
  }
  return send<Scores>(model, op, fields, scores_in);
}

std::future<std::string> send_save(const Handle& model, const char* kind, const std::string& name,
                                   bool overwrite) {
  return send<std::string>(model, "save",
                           {{"model", model.id}, {"kind", kind}, {"name", name}, {"overwrite", overwrite}},
                           [](Json& result) { return result.at("path").get<std::string>(); });
}

std::shared_ptr<Handle> open_model(const Handle& session, const char* op, Json fields) {
  fields["session"] = session.id;
  fields["number"] = session.link->next_number++;
  return handle_of(session.link, ask(session, op, fields).at("model"), true);
}

void download_revision(const Handle& session, const std::string& path, const fs::path& folder) {
  const Json listing = ask(session, "list_files", {{"path", path}});
  fs::create_directory(folder);
  for (const auto& [name, size] : listing.at("files").get_ref<const Json::object_t&>()) {
    if (fs::path(name).filename() != name)
      throw Error("failed",
                  fmt::format("the service names a file '{:.100}', which is not a plain name", name));
    const File file(folder / name, File::Mode::replace);
    for (int64_t offset = 0; offset < size.get<int64_t>();) {
      const Json piece =
          ask(session, "read_file",
              {{"path", path}, {"revision", listing.at("revision")}, {"name", name}, {"offset", offset}});
      const Json::binary_t& data = piece.at("data").get_binary();
      if (data.empty()) throw Error("failed", fmt::format("{} ends after {} bytes", name, offset));
      file.write(offset, data.data(), std::ssize(data));
      offset += std::ssize(data);
    }
  }
}

}  // namespace

const std::string& Sampler::id() const { return handle_->id; }

std::future<Samples> Sampler::sample(const Prompt& prompt) const {
  return send<Samples>(*handle_, "sample",
                       {{"sampler", id()},
                        {"number", handle_->next_sample++},
                        {"tokens", binary_of(prompt.tokens)},
                        {"samples", prompt.samples},
                        {"max_tokens", nil_or(prompt.max_tokens)},
                        {"seed", nil_or(prompt.seed)},
                        {"temperature", prompt.temperature},
                        {"top_k", prompt.top_k},
                        {"top_p", prompt.top_p},
                        {"stop_at_end_of_text", prompt.stop_at_end_of_text},
                        {"stop_ids", binary_of(prompt.stop_ids)},
                        {"stop_texts", prompt.stop_texts},
                        {"prompt_logprobs", prompt.prompt_logprobs},
                        {"prompt_logprobs_last", nil_or(prompt.prompt_logprobs_last)}},
                       samples_in);
}

const std::string& Model::id() const { return handle_->id; }

std::future<Scores> Model::forward(const std::vector<Datum>& data, const Loss& loss) const {
  return send_pass(*handle_, "forward", data, loss);
}

std::future<Scores> Model::forward_backward(const std::vector<Datum>& data, const Loss& loss) const {
  return send_pass(*handle_, "forward_backward", data, loss);
}

std::future<Updated> Model::optim_step(const AdamStep& step) const {
  return send<Updated>(*handle_, "optim_step",
                       {{"model", id()},
                        {"learning_rate", step.learning_rate},
                        {"beta1", step.beta1},
                        {"beta2", step.beta2},
                        {"epsilon", step.epsilon},
                        {"weight_decay", step.weight_decay},
                        {"max_norm", step.max_norm}},
                       [](Json& result) { return Updated{result.at("gradient_norm").get<double>()}; });
}

std::future<std::string> Model::save_state(const std::string& name, bool overwrite) const {
  return send_save(*handle_, "weights", name, overwrite);
}

std::future<std::string> Model::save_for_sampler(const std::string& name) const {
  return send_save(*handle_, "sampler_weights", name, true);
}

std::future<std::string> Model::save_adapter(const std::string& name) const {
  return send_save(*handle_, "external_weights", name, true);
}

std::future<Sampler> Model::sampler() const {
  return send<Sampler>(
      *handle_, "save", {{"model", id()}, {"sampler_number", handle_->link->next_number++}},
      [link = handle_->link](Json& result) { return Sampler(handle_of(link, result.at("sampler"), false)); });
}

Session::Session(const Service& service) : handle_(std::make_shared<Handle>()) {
  handle_->link = link_to(service);
  const Json base = ask(*handle_, "describe").at("base");
  base_ = {base.at("name"), base.at("tokenizer"), base.at("vocabulary"), base.at("max_length"),
           base.at("max_rank")};
  handle_->id = ask(*handle_, "open_session").at("session").get<std::string>();
  handle_->link->pipeline.keep_alive(handle_->id);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only with no memory for a small request.
Session::~Session() {
  StepPipeline& pipeline = handle_->link->pipeline;
  if (std::uncaught_exceptions() == exceptions_) pipeline.drain();
  send_plain(*handle_, "finish_session", {{"session", handle_->id}}).wait_for(finish_wait);
  pipeline.close();
}

Model Session::create_model(const AdapterShape& shape, std::optional<int64_t> seed) const {
  return Model(open_model(*handle_, "create_model",
                          {{"rank", shape.rank},
                           {"attention", shape.attention},
                           {"mlp", shape.mlp},
                           {"head", shape.head},
                           {"seed", nil_or(seed)}}));
}

Model Session::load_model(const std::string& path, bool with_optimizer) const {
  return Model(open_model(*handle_, "load_model", {{"path", path}, {"with_optimizer", with_optimizer}}));
}

Sampler Session::create_sampler(const std::string& path) const {
  const Json reply =
      ask(*handle_, "create_sampler",
          {{"session", handle_->id}, {"number", handle_->link->next_number++}, {"path", nil_or(path)}});
  return Sampler(handle_of(handle_->link, reply.at("sampler"), false));
}

std::vector<SaveInfo> Session::saves(const std::string& model_id) const {
  const Json reply = ask(*handle_, "list_saves", {{"model", nil_or(model_id)}});
  std::vector<SaveInfo> saves;
  for (const Json& save : reply.at("saves")) {
    const Json& shape = save.at("adapter");
    saves.push_back({save.at("path"),
                     save.at("kind"),
                     {shape.at("rank"), shape.at("attention"), shape.at("mlp"), shape.at("head")},
                     save.at("updates"),
                     save.at("bytes"),
                     save.at("time")});
  }
  return saves;
}

void Session::delete_save(const std::string& path) const { ask(*handle_, "delete_save", {{"path", path}}); }

void Session::download_adapter(const std::string& path, const fs::path& folder) const {
  fs::path target = weakly_canonical(absolute(folder));
  if (!target.has_filename()) target = target.parent_path();
  if (exists(target) && !(is_directory(target) && fs::is_empty(target)))
    throw Error("bad_request", folder.string() + " is in use; give a folder that is new or empty");
  create_directories(target.parent_path());
  for (int tries = 1;; ++tries) {
    const TemporaryFolder scratch(target.parent_path());
    try {
      download_revision(*handle_, path, scratch.path() / "files");
      return fs::rename(scratch.path() / "files", target);
    } catch (const Error& error) {
      if (error.code() != "conflict" || tries == download_tries) throw;
    }
  }
}

}  // namespace remote
}  // namespace v1
}  // namespace troupe
