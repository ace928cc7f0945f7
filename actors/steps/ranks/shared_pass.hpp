// How requests share the passes that score rows.
//
// The kernels give a row the same bits among any others. What is left to keep a client's result its own are
// the sums over rows, which make its gradient. So a request alone decides which of its rows are summed
// together, and on which data rank, and a pass takes such pieces only whole.
#pragma once

#include <set>

#include "actors/steps/work.hpp"
#include "job/setup/resident_base.hpp"

namespace troupe::steps {

// The part of a request that goes into one pass.
struct Slice {
  struct Piece {
    int64_t turn = 0;           // The data rank.
    std::vector<int64_t> rows;  // Among the request's.
    int64_t tokens = 0;
  };

  std::vector<Piece> pieces;  // Each on another data rank.
  bool is_long = false;       // Its rows lie beyond the switch of rotary frequencies.

  int64_t tokens() const;
};

std::vector<Slice> slices_of(const std::vector<ScoredRow>& rows, const PassLimits& limits);

class SharedPass {
 public:
  explicit SharedPass(const PassLimits& limits) : limits_(limits), turns_(limits.data_ranks) {}

  // If the slice fits, returns where each of its pieces starts in its turn. The first always fits.
  // `pool_ranks` is the adapter's room on the device.
  std::optional<std::vector<int64_t>> add(AdapterId adapter, int64_t pool_ranks, const work::Score& request,
                                          const Slice& slice);

  const std::set<AdapterId>& adapters() const { return adapters_; }
  // Whether more rows would hardly make its matmuls faster.
  bool is_worth_running() const;

  // The requests that were added must still be there.
  control::TenantOrder order() const;

 private:
  struct Member {
    AdapterId adapter = 0;
    const work::Score* request = nullptr;
    const Slice::Piece* piece = nullptr;
  };
  struct Turn {
    std::vector<Member> members;
    int64_t tokens = 0;
    int64_t documents = 0;
    int64_t pool_ranks = 0;

    bool has(AdapterId adapter) const { return std::ranges::count(members, adapter, &Member::adapter) > 0; }
  };

  bool has_room_for(const Slice::Piece& piece, AdapterId adapter, int64_t pool_ranks) const;

  const PassLimits& limits_;
  std::vector<Turn> turns_;
  std::set<AdapterId> adapters_;
  int64_t pool_ranks_ = 0;
  bool backward_ = false;
  bool is_long_ = false;
};

double loss_of(const work::Score& request, const std::vector<std::vector<float>>& log_probabilities);

}  // namespace troupe::steps
