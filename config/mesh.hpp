// How the ranks are arranged, and which groups each belongs to.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "config/settings.hpp"
#include "core/partition.hpp"

namespace troupe {

// A rank's place in one of its groups.
struct Axis {
  int64_t index = 0;
  int64_t size = 1;

  Range share_of(int64_t things) const { return Partition{things, size}[index]; }
};

enum class GroupKind {
  world,        // All ranks: adds up each step's loss and gradient norm.
  tensor,       // Ranks that split each layer.
  sequence,     // Ranks with the same share of each layer and different tokens of one batch.
  data,         // All ranks with the same share of each layer, whatever their tokens. ZeRO shards over them.
  batch,        // Ranks that must see the same batch. It works in host memory, and its first member reads.
  expert,       // Neighbours in a data group, of which each holds other experts. They pool their tokens.
  expert_data,  // The members of a data group that hold the same experts. ZeRO shards those over them.
  custom,       // A group that a hook defines.
};

const char* name_of(GroupKind kind);

// Tells a rank's groups apart.
struct GroupId {
  GroupKind kind = GroupKind::world;
  int custom = 0;

  auto operator<=>(const GroupId&) const = default;
};

inline constexpr std::array built_in_groups{GroupKind::world,      GroupKind::tensor, GroupKind::sequence,
                                            GroupKind::data,       GroupKind::batch,  GroupKind::expert,
                                            GroupKind::expert_data};

// A group's identity. Only its members take part in creating it.
struct GroupSpec {
  std::string name;
  std::vector<int64_t> members;  // World ranks.
  int64_t index = 0;             // This rank's place among them.

  int64_t size() const { return std::ssize(members); }
  Axis axis() const { return {index, size()}; }
  bool operator==(const GroupSpec&) const = default;
};

// The ranks of a tensor group are neighbours, since they talk the most, and sequence groups come next.
class Mesh {
 public:
  // Throws InputError if the sizes do not fit together.
  explicit Mesh(const Settings& settings);

  int64_t ranks() const { return tensor_size_ * sequence_size_ * data_size_; }
  int64_t tensor_size() const { return tensor_size_; }
  int64_t sequence_size() const { return sequence_size_; }
  int64_t expert_size() const { return expert_size_; }

  // How many batches are trained on side by side, and which of them a rank has.
  int64_t data_size() const { return data_size_; }
  Axis replica(int64_t rank) const { return {rank / (tensor_size_ * sequence_size_), data_size_}; }

  // The built-in groups that this mesh uses, in the order in which every rank connects them.
  std::span<const GroupKind> kinds() const {
    return std::span(built_in_groups).first(built_in_groups.size() - (expert_size_ > 1 ? 0 : 2));
  }

  GroupSpec group(GroupKind kind, int64_t rank) const;
  Axis axis(GroupKind kind, int64_t rank) const;

  // How far apart a group's members are, in world ranks.
  int64_t stride(GroupKind kind) const;

 private:
  int64_t size_of(GroupKind kind) const;

  int64_t tensor_size_;
  int64_t sequence_size_;
  int64_t data_size_;
  int64_t expert_size_;
};

}  // namespace troupe
