#include "api/dashboard/step_summary.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

namespace troupe::dashboard {
namespace {

// Items with pending requests come first, and then those with the larger `pace`.
void keep_busiest(Json& items, size_t most, const char* pace) {
  if (items.size() <= most) return;
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t at) {
    return std::pair(items[at].at("pending_requests") > 0, items[at].at(pace).get<double>());
  });
  order.resize(most);
  std::ranges::sort(order);
  Json kept = Json::array();
  for (const size_t at : order) kept.push_back(std::move(items[at]));
  items = std::move(kept);
}

// Enough of an API key's digest to tell a few keys apart.
std::string shown_owner(const std::string& owner) {
  constexpr std::string_view scheme = "tinker:";
  constexpr size_t digits = 6;
  return owner.starts_with(scheme) ? owner.substr(0, scheme.size() + digits) : owner;
}

}  // namespace

Json summary_of_steps(Json reply) {
  Json& clients = reply.at("clients");
  size_t models = 0;
  int64_t pending_requests = 0;
  int64_t pending_tokens = 0;
  double tokens_per_second = 0;
  for (Json& client : clients) {
    models += client.at("models").size();
    pending_requests += client.at("pending_requests").get<int64_t>();
    pending_tokens += client.at("pending_tokens").get<int64_t>();
    tokens_per_second += client.at("tokens_per_second").get<double>();
    client["owner"] = shown_owner(client.at("owner"));
    client["model_count"] = client.at("models").size();
    keep_busiest(client.at("models"), most_shown_models, "updates");
  }
  const Json totals{{"clients", clients.size()},
                    {"models", models},
                    {"pending_requests", pending_requests},
                    {"pending_tokens", pending_tokens},
                    {"tokens_per_second", tokens_per_second},
                    {"trained_tokens", reply.at("trained_tokens")},
                    {"sampled_tokens", reply.at("sampled_tokens")}};
  keep_busiest(clients, most_shown_clients, "tokens_per_second");
  return {{"base", reply.at("base")}, {"ranks", reply.at("ranks")}, {"totals", totals}, {"clients", clients}};
}

}  // namespace troupe::dashboard
