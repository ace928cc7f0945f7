// Collects what went wrong in one attempt. When a rank dies its peers fail too, so the cause may come last.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/metronome.hpp"
#include "kernels/trials.hpp"

namespace troupe {

class PostMortem {
 public:
  // Time for the cause of a failure to arrive, and for a fresh pulse from each rank that lives.
  static constexpr std::chrono::milliseconds grace = Metronome::interval + std::chrono::milliseconds(100);

  // In rising precedence: the finding of the latest kind in this list is reported as the cause.
  enum class Kind {
    error,
    device_error,
    stall,
    hung_kernel,
    bad_link,
    death,
    fatal_trial,
    divergence,
    failed_self_check,
    bad_input
  };

  struct Finding {
    Kind kind = Kind::error;
    std::string text;
    std::optional<int64_t> suspect;  // The rank whose device may be at fault.
    Trial trial;                     // For Kind::fatal_trial.
  };

  // Returns whether this is the attempt's first finding.
  bool add(Finding finding) {
    constexpr size_t most_links_named = 4;
    if (finding.kind == Kind::bad_link && links_.size() < most_links_named &&
        std::ranges::count(links_, finding.text) == 0)
      links_.push_back(finding.text);
    if (finding.suspect) suspects_[finding.kind].emplace(*finding.suspect, finding.text);
    const bool is_first = !cause_;
    if (is_first || finding.kind > cause_->kind) cause_ = std::move(finding);
    return is_first;
  }

  const std::optional<Finding>& cause() const { return cause_; }
  const std::vector<std::string>& bad_links() const { return links_; }

  // What was found of each suspect, among the findings of the cause's kind.
  std::map<int64_t, std::string> suspects() const {
    const auto found = suspects_.find(cause_.value().kind);
    return found == suspects_.end() ? std::map<int64_t, std::string>() : found->second;
  }

 private:
  std::optional<Finding> cause_;
  std::vector<std::string> links_;
  std::map<Kind, std::map<int64_t, std::string>> suspects_;
};

}  // namespace troupe
