#include "actors/service/requests/responder.hpp"

#include <nlohmann/json.hpp>

#include "actors/service/store/job_record.hpp"

namespace troupe::service {

void Responder::accept(const Asker& asker, const Json& fields) {
  Json reply{{"ok", true}};
  reply.update(fields);
  send(asker, std::move(reply));
}

bool Responder::attempt(const Asker& asker, const std::function<void()>& handle, const char* code) {
  try {
    handle();
    return true;
  } catch (const Refusal& refusal) {
    refuse(asker, refusal.code(), refusal);
  } catch (const FrameTooLarge& error) {
    refuse(asker, "too_large", error);
  } catch (const InputError& error) {
    refuse(asker, code, error);
  } catch (const std::exception& error) {
    refuse(asker, "unavailable", error);
  }
  return false;
}

void Responder::refuse(const Asker& asker, const char* code, const std::exception& error) {
  ++refusals_;
  send(asker, {{"ok", false}, {"error", {{"code", code}, {"message", abridged(error.what())}}}});
}

void Responder::send(const Asker& asker, Json reply) {
  if (const auto* number = std::get_if<int64_t>(&asker.tag)) reply["tag"] = *number;
  if (const auto* text = std::get_if<std::string>(&asker.tag)) reply["tag"] = *text;
  ++replies_;
  sockets_.reply(asker.caller, pack_json(reply));
}

}  // namespace troupe::service
