// What the optimizer keeps for a range of a unit: masters and moments, and the table that lean kernels read.
#pragma once

#include <array>
#include <vector>

#include "model/plan/parameters.hpp"

namespace troupe {

// Its views have their types and sizes, and no memory until place() gives them some.
struct StateLayout {
  // The range starts and ends at multiples of Unit::grain.
  StateLayout(const Unit& unit, Range range);

  int64_t bytes() const;
  // Takes bytes() of aligned memory.
  void place(View memory);

  // The bytes that the norm and the update read and write in a step.
  int64_t bytes_moved() const;

  UnitKind kind;
  Range elements;
  std::vector<kernel::Segment> segments;  // Of a lean unit, those that meet the range.
  View table;                             // Room for them.
  View masters;
  std::array<kernel::Moment, 2> moments;
};

// The memory that a table of segments takes, as an aligned row of u8.
View table_for(const std::vector<kernel::Segment>& segments);

}  // namespace troupe
