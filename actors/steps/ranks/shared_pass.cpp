#include "actors/steps/ranks/shared_pass.hpp"

#include "io/checksum.hpp"
#include "model/objectives/tenant_losses.hpp"

namespace troupe::steps {
namespace {

kernel::TokenFacts facts_at(const work::Score& request, const ScoredRow& row, size_t position) {
  return facts_for(request.loss, row.advantages[position], row.earlier.empty() ? 0 : row.earlier[position]);
}

Document document_of(const work::Score& request, const ScoredRow& row) {
  Document document{.ids = row.tokens, .targets = {0, std::ssize(row.tokens)}, .labels = row.targets};
  document.values.reserve(row.tokens.size() * kernel::token_facts_width);
  for (size_t position = 0; position < row.tokens.size(); ++position) {
    const auto [old, advantage, share] = facts_at(request, row, position);
    document.values.insert(document.values.end(), {old, advantage, share});
  }
  return document;
}

// Cuts about equal pieces, whose count the data ranks divide.
std::vector<Slice::Piece> pieces_of(const std::vector<ScoredRow>& rows, const std::vector<int64_t>& chosen,
                                    const PassLimits& limits) {
  int64_t total = 0;
  for (const int64_t row : chosen) total += std::ssize(rows[row].tokens);
  const int64_t wanted = ceil_div(total, round_up(ceil_div(total, limits.usual_tokens), limits.data_ranks));
  std::vector<Slice::Piece> pieces;
  for (const int64_t row : chosen) {
    const int64_t length = std::ssize(rows[row].tokens);
    if (pieces.empty() || pieces.back().tokens >= wanted ||
        pieces.back().tokens + length > limits.usual_tokens ||
        std::ssize(pieces.back().rows) == limits.documents)
      pieces.emplace_back();
    pieces.back().rows.push_back(row);
    pieces.back().tokens += length;
  }
  return pieces;
}

}  // namespace

int64_t Slice::tokens() const {
  int64_t sum = 0;
  for (const Piece& piece : pieces) sum += piece.tokens;
  return sum;
}

// The first data rank follows from the tokens, which spreads small requests over all.
std::vector<Slice> slices_of(const std::vector<ScoredRow>& rows, const PassLimits& limits) {
  int64_t turn =
      RandomKey(checksum_of(std::as_bytes(std::span(rows.front().tokens)))).below(limits.data_ranks);
  std::vector<Slice> slices;
  for (const bool is_long : {false, true}) {
    std::vector<int64_t> chosen;
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      if ((limits.rope_switch > 0 && std::ssize(rows[row].tokens) > limits.rope_switch) == is_long)
        chosen.push_back(row);
    }
    if (chosen.empty()) continue;
    slices.push_back({.is_long = is_long});
    for (Slice::Piece& piece : pieces_of(rows, chosen, limits)) {
      if (std::ssize(slices.back().pieces) == limits.data_ranks) slices.push_back({.is_long = is_long});
      piece.turn = turn++ % limits.data_ranks;
      slices.back().pieces.push_back(std::move(piece));
    }
  }
  return slices;
}

// A gradient is summed tile by tile, so a piece must meet the tiles' ends where it would alone.
bool SharedPass::has_room_for(const Slice::Piece& piece, AdapterId adapter, int64_t pool_ranks) const {
  const Turn& turn = turns_[piece.turn];
  if (turn.members.empty()) return true;
  const auto is_cut_otherwise = [&](int64_t tile) {
    return turn.tokens % tile > 0 && turn.tokens % tile + piece.tokens > tile;
  };
  if (backward_ && (limits_.splits_rows || std::ranges::any_of(limits_.tiles, is_cut_otherwise)))
    return false;
  return turn.tokens + piece.tokens <= limits_.usual_tokens &&
         turn.documents + std::ssize(piece.rows) <= limits_.documents &&
         (turn.has(adapter) || turn.pool_ranks + pool_ranks <= limits_.pool_ranks);
}

std::optional<std::vector<int64_t>> SharedPass::add(AdapterId adapter, int64_t pool_ranks,
                                                    const work::Score& request, const Slice& slice) {
  if (adapters_.empty()) {
    backward_ = request.backward;
    is_long_ = slice.is_long;
  }
  // A rank's experts then meet all turns' adapters, and sum their gradients turn by turn.
  const bool is_new = !adapters_.contains(adapter);
  if (limits_.pools_tokens && (is_new ? pool_ranks_ + pool_ranks > limits_.pool_ranks : backward_))
    return std::nullopt;
  const auto fits = [&](const Slice::Piece& piece) { return has_room_for(piece, adapter, pool_ranks); };
  if (request.backward != backward_ || slice.is_long != is_long_ || !std::ranges::all_of(slice.pieces, fits))
    return std::nullopt;
  adapters_.insert(adapter);
  if (is_new) pool_ranks_ += pool_ranks;
  std::vector<int64_t> starts;
  for (const Slice::Piece& piece : slice.pieces) {
    Turn& turn = turns_[piece.turn];
    starts.push_back(std::exchange(turn.tokens, turn.tokens + piece.tokens));
    turn.documents += std::ssize(piece.rows);
    if (!turn.has(adapter)) turn.pool_ranks += pool_ranks;
    turn.members.push_back({adapter, &request, &piece});
  }
  return starts;
}

bool SharedPass::is_worth_running() const {
  return std::ranges::all_of(turns_,
                             [&](const Turn& turn) { return 4 * turn.tokens >= limits_.usual_tokens; });
}

control::TenantOrder SharedPass::order() const {
  using Kind = control::TenantOrder::Kind;
  control::TenantOrder order{.kind = backward_ ? Kind::forward_backward : Kind::forward};
  for (const Turn& turn : turns_) {
    std::vector<Document>& documents = order.batches.turns.emplace_back();
    std::vector<TenantRows>& tenants = order.tenants.emplace_back();
    Range tokens;
    for (const auto& [adapter, request, piece] : turn.members) {
      tokens = {tokens.end, tokens.end + piece->tokens};
      tenants.push_back({adapter, tokens, tokens, request->loss});
      for (const int64_t row : piece->rows) documents.push_back(document_of(*request, (*request->rows)[row]));
    }
  }
  return order;
}

double loss_of(const work::Score& request, const std::vector<std::vector<float>>& log_probabilities) {
  double loss = 0;
  for (size_t row = 0; row < log_probabilities.size(); ++row) {
    for (size_t position = 0; position < log_probabilities[row].size(); ++position)
      loss += loss_of_token(request.loss, facts_at(request, (*request.rows)[row], position),
                            log_probabilities[row][position]);
  }
  return loss;
}

}  // namespace troupe::steps
