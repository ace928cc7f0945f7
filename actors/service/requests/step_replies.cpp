#include "actors/service/requests/step_replies.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "actors/service/store/job_record.hpp"
#include "core/file.hpp"
#include "core/overloaded.hpp"
#include "io/hub/sha256.hpp"

namespace troupe::service {
namespace {

namespace told = steps::reply;

constexpr int64_t piece_bytes = 1 << 20;

const char* code_for(told::Refusal::Cause cause) {
  constexpr std::array codes{"bad_request", "not_found", "gone", "busy", "failed"};
  return codes.at(static_cast<size_t>(cause));
}

Json text_or_nil(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json shape_fields(const LoraShape& shape) {
  return {{"rank", shape.rank}, {"attention", shape.attention}, {"mlp", shape.mlp}, {"head", shape.head}};
}

Json base_fields(const told::Base& base) {
  return {{"name", base.name},
          {"tokenizer", base.tokenizer},
          {"vocabulary", base.vocabulary},
          {"max_length", base.max_length},
          {"max_rank", base.max_rank},
          {"adapter", base.adapter ? shape_fields(*base.adapter) : Json()}};
}

Json client_fields(const told::ClientInfo& client) {
  Json models = Json::array();
  for (const told::ModelInfo& model : client.models) {
    models.push_back({{"id", model.id},
                      {"rank", model.rank},
                      {"updates", model.updates},
                      {"pending_requests", model.pending_requests},
                      {"loss", model.loss && std::isfinite(*model.loss) ? Json(*model.loss) : Json()},
                      {"problem", model.problem}});
  }
  return {{"session", client.session},
          {"owner", client.owner},
          {"pending_requests", client.pending_requests},
          {"pending_tokens", client.pending_tokens},
          {"trained_tokens", client.trained_tokens},
          {"sampled_tokens", client.sampled_tokens},
          {"tokens_per_second", client.tokens_per_second},
          {"samplers", client.samplers},
          {"models", std::move(models)}};
}

Json overview_fields(const told::Overview& overview) {
  const told::RanksInfo& ranks = overview.ranks;
  Json clients = Json::array();
  for (const told::ClientInfo& client : overview.clients) clients.push_back(client_fields(client));
  return {{"base", base_fields(overview.base)},
          {"ranks",
           {{"state", ranks.state},
            {"problem", ranks.problem},
            {"processes", ranks.processes},
            {"restarts", ranks.restarts},
            {"device_bytes", ranks.device_bytes},
            {"passes", ranks.passes},
            {"shared_passes", ranks.shared_passes},
            {"adapters_on_device", ranks.adapters_on_device},
            {"adapters_on_host", ranks.adapters_on_host},
            {"adapters_on_disk", ranks.adapters_on_disk}}},
          {"trained_tokens", overview.trained_tokens},
          {"sampled_tokens", overview.sampled_tokens},
          {"clients", std::move(clients)}};
}

Json saves_fields(const told::Saves& saves) {
  Json list = Json::array();
  for (const told::SaveInfo& save : saves.saves) {
    list.push_back({{"path", save.path},
                    {"kind", save_kind_names.at(static_cast<size_t>(save.kind))},
                    {"adapter", shape_fields(save.shape)},
                    {"updates", save.updates},
                    {"bytes", save.bytes},
                    {"time", save.time}});
  }
  return {{"saves", std::move(list)}};
}

Json outcome_fields(const told::Result& result, bool is_binary) {
  const auto numbers = [&](const auto& values) { return is_binary ? binary_of(values) : Json(values); };
  const auto scores_fields = [&](const told::Scores& scores) -> Json {
    Json rows = Json::array();
    for (const std::vector<float>& row : scores.log_probabilities) rows.push_back(numbers(row));
    return {{"loss", scores.loss}, {"logprobs", std::move(rows)}};
  };
  const auto samples_fields = [&](const told::Samples& samples) -> Json {
    Json sequences = Json::array();
    for (const Completion& sequence : samples.sequences) {
      sequences.push_back({{"tokens", numbers(sequence.ids)},
                           {"logprobs", numbers(sequence.log_probabilities)},
                           {"cut", sequence.is_cut}});
    }
    return {{"sequences", std::move(sequences)},
            {"prompt_logprobs", numbers(samples.prompt_log_probabilities)}};
  };
  Json fields = std::visit(
      Overloaded{[](const told::Refusal& refusal) -> Json {
                   return {{"code", code_for(refusal.cause)}, {"message", abridged(refusal.message)}};
                 },
                 [](const told::Id& id) -> Json {
                   return {{"model", id.id}};
                 },
                 [](const told::Updated& updated) -> Json {
                   return {{"gradient_norm", updated.gradient_norm}};
                 },
                 [](const told::Saved& saved) -> Json {
                   return {{"path", text_or_nil(saved.path)}, {"sampler", text_or_nil(saved.sampler)}};
                 },
                 scores_fields, samples_fields},
      result);
  return {{"done", true},
          {std::holds_alternative<told::Refusal>(result) ? "error" : "result", std::move(fields)}};
}

// The revision covers the very files that are read, so pieces with one revision are of one save.
Json files_fields(const told::Files& found, const std::optional<FilePiece>& piece) {
  std::map<std::string, File> files;
  std::string stamps;
  Json sizes = Json::object();
  for (const auto& [name, path] : found.by_name) {
    try {
      files.try_emplace(name, path, File::Mode::read);
    } catch (const InputError&) {
      throw Refusal("conflict",
                    "the save's {} cannot be opened, as it may just have been overwritten or deleted; start "
                    "again with list_files",
                    name);
    }
    const File& file = files.at(name);
    struct stat status {};
    if (::fstat(file.descriptor(), &status) != 0) throw RunError("{}", system_reason());
    stamps += fmt::format("{} {}", status.st_ino, file.stamp());
    sizes[name] = status.st_size;
  }
  const std::string revision = fmt::format("{:02x}", fmt::join(sha256_digest(stamps), ""));
  if (!piece) return {{"files", std::move(sizes)}, {"revision", revision}};

  if (piece->revision != revision)
    throw Refusal("conflict", "the save has been overwritten; start again with list_files");
  const auto file = files.find(piece->name);
  if (file == files.end())
    throw Refusal("not_found", "the save has no file '{:.100}'; it has {}", piece->name, json_text(sizes));
  const int64_t size = file->second.size();
  if (piece->offset > size)
    throw Refusal("bad_request", "offset is {}, and {} has {} bytes", piece->offset, piece->name, size);
  std::vector<uint8_t> data(std::min(piece_bytes, size - piece->offset));
  file->second.read(piece->offset, data.data(), std::ssize(data));
  return {{"data", Json::binary(std::move(data))}};
}

Json files_fields_without_paths(const told::Files& found, const std::optional<FilePiece>& piece) {
  try {
    return files_fields(found, piece);
  } catch (const Refusal&) {
    throw;
  } catch (const std::runtime_error&) {
    throw Refusal("failed", "the service cannot read the save's files; ask its operator to check its disk");
  }
}

}  // namespace

Json step_reply_fields(const steps::Reply& reply, const ReplyForm& form) {
  return std::visit(
      Overloaded{
          [](const told::Refusal& refusal) -> Json {
            throw Refusal(code_for(refusal.cause), "{}", refusal.message);
          },
          [](const told::Done& /*done*/) { return Json::object(); },
          [&](const told::Id& id) -> Json {
            return {{form.id_name, id.id}};
          },
          [](const told::Future& future) -> Json {
            return {{"future", future.id}};
          },
          [](const told::Base& base) -> Json {
            return {{"base", base_fields(base)}};
          },
          [&](const told::Outcome& outcome) {
            return outcome.result ? outcome_fields(*outcome.result, form.is_binary) : Json{{"done", false}};
          },
          [&](const told::Files& files) { return files_fields_without_paths(files, form.piece); },
          [](const told::Saves& saves) { return saves_fields(saves); },
          [](const told::Overview& overview) { return overview_fields(overview); }},
      reply);
}

}  // namespace troupe::service
