#include "actors/service/retries.hpp"

#include <fmt/format.h>

#include "actors/service/hardware.hpp"
#include "core/error.hpp"

namespace troupe {

Retries::Retries(const Settings& settings, const machines::StartRanks& start)
    : transports_(transports_for(settings, start)),
      most_restarts_(settings.max_restarts),
      on_gpus_(!start.gpus.empty()) {}

std::string Retries::give_up_transport(const std::vector<std::string>& bad_links) {
  link_faults_.push_back(fmt::format("{}", fmt::join(bad_links, "; ")));
  if (link_faults_.size() == transports_.size()) {
    const bool has_safer = on_gpus_ && transports_.back() != control::Transport::host;
    throw RunError("the link test failed: {}{}", link_faults_.back(),
                   has_safer ? ". With gpu_transport auto, the job would try a safer way" : "");
  }
  return fmt::format("the link test failed: {}. Starting again, exchanging tensors {}", link_faults_.back(),
                     description_of(transport()));
}

std::string Retries::count_restart(const std::string& failure) {
  if (restarts_ == most_restarts_)
    throw RunError("{}{}", failure,
                   restarts_ > 0 ? fmt::format("\nThat was after max_restarts, {}.", most_restarts_) : "");
  return fmt::format("{}\nRestart {} of {}", failure, ++restarts_, most_restarts_);
}

}  // namespace troupe
