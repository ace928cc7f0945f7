// Takes a request's fields one by one, so that none can go unnoticed. Every method throws InputError.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <vector>

#include "actors/service/protocol.hpp"
#include "comm/control/packed_json.hpp"
#include "config/settings.hpp"

namespace troupe::service {

class RequestFields {
 public:
  explicit RequestFields(const Json& request);

  void read_tag(Asker& asker);

  // Reads the tag first, so that a refusal carries it. Checks the version, and returns the op.
  std::string envelope(Asker& asker);

  // Null if the field is absent or nil.
  const Json* take(const char* name);

  std::optional<int64_t> integer(const char* name, int64_t low, int64_t high);
  std::optional<double> number(const char* name, double low, double high);
  std::optional<std::string> text(const char* name, size_t most_bytes);
  std::set<std::string> words(const char* name, std::span<const std::string_view> choices);
  std::vector<int64_t> job_ids(const char* name);
  bool truth(const char* name);
  GivenSettings settings(const char* name);
  std::vector<GridAxis> grid(const char* name);

  void refuse_the_rest(std::string_view op) const;

 private:
  const Json& request_;
  std::vector<std::string_view> taken_;
};

}  // namespace troupe::service
