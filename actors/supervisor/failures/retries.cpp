#include "actors/supervisor/failures/retries.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "job/setup/hardware.hpp"

namespace troupe {

Retries::Retries(const Settings& settings, const machines::StartRanks& start, int capability)
    : transports_(transports_for(settings, start, capability)),
      most_restarts_(settings.max_restarts),
      on_gpus_(!start.gpus.empty()) {}

void Retries::rearrange(const Settings& settings, const machines::StartRanks& start, int capability) {
  transports_ = transports_for(settings, start, capability);
}

std::optional<std::string> Retries::cure(const PostMortem& post_mortem) {
  using Kind = PostMortem::Kind;
  const PostMortem::Finding& cause = post_mortem.cause().value();
  if (cause.kind == Kind::bad_input || cause.kind == Kind::failed_self_check)
    throw InputError("{}", cause.text);
  if (cause.kind == Kind::divergence) throw RunError("{}", cause.text);
  if (cause.kind == Kind::bad_link) return give_up_transport(post_mortem.bad_links());
  kernel_faults_.one_hung |= cause.kind == Kind::hung_kernel;
  if (cause.kind != Kind::fatal_trial) return std::nullopt;
  give_up_kernel(cause.trial);
  return fmt::format("the self-check of {} ended the attempt: {}. Starting again without that kernel",
                     cause.trial.engine, cause.text);
}

std::string Retries::give_up_transport(const std::vector<std::string>& bad_links) {
  link_faults_.push_back(fmt::format("{}", fmt::join(bad_links, "; ")));
  if (link_faults_.size() >= transports_.size()) {
    const bool has_safer = on_gpus_ && transports_.back() != control::Transport::host;
    throw RunError("the link test failed: {}{}", link_faults_.back(),
                   has_safer ? ". With gpu_transport auto, the job would try a safer way" : "");
  }
  return fmt::format("the link test failed: {}. Starting again, exchanging tensors {}", link_faults_.back(),
                     description_of(transport()));
}

// An engine's other kernels get two more chances, since leaving cuBLASLt altogether costs a great deal.
void Retries::give_up_kernel(const Trial& trial) {
  std::vector<Trial>& fatal = kernel_faults_.fatal_trials;
  fatal.push_back(std::ranges::count(fatal, trial.engine, &Trial::engine) < 2 ? trial : Trial{trial.engine});
}

std::string Retries::count_restart(const std::string& failure) {
  if (restarts_ == most_restarts_)
    throw RunError("{}{}", failure,
                   restarts_ > 0 ? fmt::format("\nThat was after max_restarts, {}.", most_restarts_) : "");
  return fmt::format("{}\nRestart {} of {}", failure, ++restarts_, most_restarts_);
}

}  // namespace troupe
